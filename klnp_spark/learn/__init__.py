"""What the labels choose: a prior, the parameters, and the weights of views. No Spark."""
