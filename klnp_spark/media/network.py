"""A loaded transformers model, on one device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.utils import logging

from klnp_spark.errors import InputError


class Network:
    """Without CUDA, `gpu` is ignored."""

    def __init__(self, name: str, revision: str, gpu: str | None) -> None:
        self._name, self._revision = name, revision
        on_gpu = gpu is not None and torch.cuda.is_available()
        self._device = torch.device(f"cuda:{gpu}" if on_gpu else "cpu")
        self._dtype = torch.bfloat16 if _has_bfloat16(self._device) else torch.float32
        # A CPU is fastest while a batch's activations fit in its cache.
        self.batch = 64 if on_gpu else 4
        # Pillow scales even where torchvision is installed, so that all machines agree.
        self._prepare = self._load(transformers.AutoImageProcessor, backend="pil")
        model, report = self._load(
            transformers.AutoModel, dtype=self._dtype, output_loading_info=True
        )
        # transformers fills in missing weights at random. Classifiers come without a pooler.
        missing = report["missing_keys"]
        if needed := sorted(key for key in missing if not key.startswith("pooler.")):
            raise self._unusable(f"its files lack the weights {needed[0]}")
        self._pooled = not missing
        self._model = model.to(self._device).eval()
        self.has_text = hasattr(model, "get_text_features")

    def width(self) -> int:
        """Found by trial, which also shows that the model makes one vector of a picture."""
        try:
            return self.pictures([Image.new("RGB", (224, 224))], 1).shape[1]
        except (AttributeError, TypeError, ValueError) as error:
            raise self._unusable(error) from None

    def pictures(self, images: list[Image.Image], threads: int) -> np.ndarray:
        return self._run(self._see, self._prepare(images=images, return_tensors="pt"), threads)

    def texts(self, texts: list[str], threads: int) -> np.ndarray:
        # SigLIP reads its answer at the last position, and was trained on texts padded in full.
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenise(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return self._run(self._read, tokens, threads)

    @cached_property
    def _tokenise(self) -> Any:
        return self._load(transformers.AutoTokenizer)

    def _see(self, inputs: Any) -> torch.Tensor:
        encode = getattr(self._model, "get_image_features", self._model)
        output = encode(**inputs.to(self._dtype))
        return output.pooler_output if self._pooled else output.last_hidden_state[:, 0]

    def _read(self, inputs: Any) -> torch.Tensor:
        return self._model.get_text_features(**inputs).pooler_output

    def _run(self, encode: Callable[[Any], torch.Tensor], inputs: Any, threads: int) -> np.ndarray:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            with torch.inference_mode():
                vectors = encode(inputs.to(self._device)).flatten(1).float()
                return torch.nn.functional.normalize(vectors).cpu().numpy()
        finally:
            torch.set_num_threads(before)

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            with _quiet():
                return kind.from_pretrained(
                    self._name, revision=self._revision, trust_remote_code=False, **options
                )
        except Exception as error:  # each file format has errors of its own
            raise self._unusable(error) from None

    def _unusable(self, cause: object) -> InputError:
        reason = str(cause).strip().partition("\n")[0].rstrip(" .")
        return InputError(
            f"The model {self._name} cannot be used: {reason}. A view needs all the files of an "
            "image model that transformers supports. A model's own code is never run."
        )


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep every worker's progress bars and advice out of the job's own output."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
