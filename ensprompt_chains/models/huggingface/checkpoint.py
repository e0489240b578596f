"""A model's files: finds and checks them, picks a device, and loads the weights on request."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from logging import CRITICAL
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils.hub import cached_file, extract_commit_hash
from xxhash import xxh3_128

from ensprompt_chains.errors import (
    EnspromptError,
    InputError,
    ModelError,
    ModelUnavailableError,
    look_up,
    unknown,
)
from ensprompt_chains.models.huggingface.linear import has_fast_bfloat16
from ensprompt_chains.models.huggingface.sequence import TEMPLATE_OPTIONS, Settings
from ensprompt_chains.paths import user_path
from ensprompt_chains.progress import without_loading_bars

DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "auto": "auto",
}
HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_NOT_IDENTIFYING = ("cache_dir", "token", "device", *Settings.model_fields, *TEMPLATE_OPTIONS)
_TRAINED_WITH_BOS = ("llama", "mistral", "mixtral", "gemma")

DeviceMap = str | dict[str, int | str]


class Checkpoint:
    """A model's configuration and tokenizer, with the checked options for loading its weights."""

    def __init__(self, name: str, **options: Any) -> None:
        if "base_url" in options:
            raise InputError(f"A local model has no base URL. For a server, use 'openai:{name}'.")
        self._options = options
        options = {key: value for key, value in options.items() if key not in Settings.OPTIONS}
        device, device_map = options.pop("device", None), options.pop("device_map", None)
        dtype = options.pop("torch_dtype", options.pop("dtype", None))
        if isinstance(dtype, str):
            dtype = look_up("dtype", dtype, DTYPES)
        if device is not None and device_map is not None:
            raise InputError("Give either device or device_map, not both.")
        self._device = _device("cpu" if _only_cpu(device_map) else device)
        if device is None and device_map is None and self._device.type == "cuda":
            device_map = "auto"
        folder = user_path(name)
        self._source = source = str(folder.resolve()) if folder.is_dir() else name
        self._hub = hub = {key: options[key] for key in HUB_OPTIONS if key in options}
        with _reading(name):
            self.config = _config(source, hub)
            self._model_class = _causal_model_class(source, self.config)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(
                source, trust_remote_code=False, **hub
            )
            if not self.tokenizer.encode("a", add_special_tokens=False):
                raise ModelError(f"{name} has no tokenizer. Save one into the model's folder.")
            needs_bos = self.config.model_type.startswith(_TRAINED_WITH_BOS)
            if needs_bos and _lacks_bos(self.tokenizer, source, hub):
                self.tokenizer.add_bos_token = True  # type: ignore[misc]
                self._options = self._options | {"add_bos_token": True}  # It changes replies.
        # The CPU's default is settled here, so that workers on other processors follow it.
        is_cpu = self._device.type == "cpu"
        self._dtype = dtype or (_cpu_dtype(self.config) if is_cpu else None)
        if is_cpu and (dtype is None or dtype == torch.float32):
            self._options = _with_precision(self._options, self._dtype)
        self._loading = {
            **options,
            "trust_remote_code": False,  # Nor can a study file turn it on.
            "device_map": device_map or self._device,
        }
        self._digest: str | None = None

    def identity(self) -> dict[str, str]:
        """What decides the weights in memory. From the first call on, the files must not change."""
        self._digest = self._digest or self._digest_now()
        options = {n: str(v) for n, v in self._options.items() if n not in _NOT_IDENTIFYING}
        return {"weights": self._digest, "device": self._device.type, **options}

    def load(self) -> Any:
        """A text-generation pipeline over the weights."""
        _check_present(self._device)  # Only now, as a driver may lack its workers' device.
        # It may be hours since the identity was taken, and this may be another machine.
        if self._digest and self._digest != self._digest_now():
            raise ModelUnavailableError(
                f"{self._source} differs from what the run began with. Run again, with the "
                "same files on every machine."
            )
        with _reading(self._source):
            model, report = self._model_class.from_pretrained(
                self._source,
                dtype=self._dtype or _accelerator_dtype(self._device, self.config),
                output_loading_info=True,
                **self._loading,
            )
            if missing := report["missing_keys"]:
                raise ModelUnavailableError(
                    f"{self._source} lacks weights that generating needs, such as {min(missing)}. "
                    "Use a checkpoint that was trained to continue text."
                )
            # Left alone, the pipeline would move a model that is on the CPU to a GPU.
            pinned = {} if getattr(model, "hf_device_map", None) else {"device": model.device}
            return transformers.pipeline(
                "text-generation", model, tokenizer=self.tokenizer, **pinned
            )

    def _digest_now(self) -> str:
        with _reading(self._source):
            return digest_of_checkpoint(self._source, **self._hub)


def digest_of_checkpoint(source: str, **hub: Any) -> str:
    """The commit of a model on the hub, or a digest of every file in a model's folder."""
    config = str(cached_file(source, "config.json", **hub))
    if not Path(source).is_dir():
        return str(extract_commit_hash(config, None))
    hasher = xxh3_128()
    for path in sorted(filter(Path.is_file, Path(config).parent.iterdir())):
        hasher.update(os.fsencode(path.name))
        with path.open("rb") as file:
            file_digest(file, lambda: hasher)
    return hasher.hexdigest()


def _config(name: str, hub: dict[str, Any]) -> PreTrainedConfig:
    try:
        config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except OSError as error:
        raise ModelError(
            f"Cannot find the model {name!r}. Give a folder that holds config.json, or a name on "
            "the Hugging Face hub. That needs a connection, and `hf auth login` if it is gated."
        ) from error
    return config


def _causal_model_class(name: str, config: PreTrainedConfig) -> Any:
    causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    )
    if not (config.is_encoder_decoder or is_encoder):
        if type(config) in causal:
            return transformers.AutoModelForCausalLM
        # A causal model with a vision tower beside it, such as Mistral Small 3.1.
        has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if has_vision and type(config.get_text_config()) in causal:
            return transformers.AutoModelForImageTextToText
    kind = "seq2seq" if config.is_encoder_decoder else "non-generating"
    raise ModelError(
        f"{name} is a {kind} model ({config.model_type}). Use a causal, decoder-only model, "
        "such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def _lacks_bos(tokenizer: Any, source: str, hub: dict[str, Any]) -> bool:
    """From a bare `tokenizer.model`, transformers 5 adds no BOS unless it is told to."""

    def has(file: str) -> bool:
        with suppress(OSError):
            return bool(cached_file(source, file, **hub))
        return False

    return bool(
        not tokenizer.encode("")
        and has("tokenizer.model")
        and not has("tokenizer.json")
        and get_tokenizer_config(source, **hub).get("add_bos_token", True)
    )


def _only_cpu(device_map: DeviceMap | None) -> bool:
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    return set(places) <= {"cpu", "disk"}


def _device(wanted: str | int | None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True)
    if wanted is None:
        return best or torch.device("cpu")
    try:
        if isinstance(wanted, int):
            return torch.device(best.type if best else "cuda", wanted)
        return torch.device(wanted)
    except (RuntimeError, TypeError):
        raise unknown("device", wanted, ["cpu", "mps", "cuda", "cuda:N"]) from None


def _check_present(device: torch.device) -> None:
    present = ["cpu"]
    if best := torch.accelerator.current_accelerator(check_available=True):
        count = torch.accelerator.device_count()
        present += [best.type, *(f"{best.type}:{index}" for index in range(count))]
    if str(device) not in present:
        raise InputError(
            f"This machine has no device '{device}'. Choose from: {', '.join(present)}."
        )


def _cpu_dtype(config: PreTrainedConfig) -> torch.dtype:
    """bfloat16 only where that is faster and rounds no weight."""
    is_native = config.dtype == torch.bfloat16 and has_fast_bfloat16()
    return torch.bfloat16 if is_native else torch.float32


def _with_precision(options: dict[str, Any], dtype: object) -> dict[str, Any]:
    """A CPU's precision by one name, given or not. float32 goes unnamed, as stores have it."""
    others = {name: one for name, one in options.items() if name not in ("dtype", "torch_dtype")}
    return others if dtype == torch.float32 else others | {"dtype": "bfloat16"}


def _accelerator_dtype(device: torch.device, config: PreTrainedConfig) -> torch.dtype:
    """Half precision: the checkpoint's own kind, or else the safer bfloat16."""
    lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
    return torch.float16 if lacks_bfloat16 or config.dtype == torch.float16 else torch.bfloat16


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Silence transformers, and explain its failures."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity(CRITICAL)
    try:
        with without_loading_bars():
            yield
    except EnspromptError:
        raise
    except Exception as error:  # Each file format and back end has exceptions of its own.
        cause = str(error).strip().partition("\n")[0]
        raise ModelUnavailableError(f"Cannot load {name}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
