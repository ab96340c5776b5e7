"""Whether this machine has a Java that Spark can use. It also runs alone, before installing."""

import os
import re
import shutil
import subprocess
import sys

NEEDED = 17


def java_problem() -> str:
    """What is wrong, with the command that mends it, or ''."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(?:1\.)?(\d+)', said)
    if version and int(version[1]) >= NEEDED:
        return ""
    found = f"{java} is Java {version[1]}" if version else "none was found"
    install = "sudo apt-get install openjdk-17-jre-headless  # or -21- where there is no 17"
    if sys.platform == "darwin":
        install = "brew install --cask temurin@21"
    elif shutil.which("dnf"):
        install = "sudo dnf install java-21-openjdk-headless"
    where = f" JAVA_HOME is {home}; point it at the new Java, or unset it." if home else ""
    return f"Spark needs Java {NEEDED} or later, and {found}.{where} To install it:\n  {install}"


if __name__ == "__main__":
    sys.exit(java_problem() or 0)
