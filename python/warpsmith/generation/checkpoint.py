"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import importlib
import json
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from warpsmith._engine import InputError, Undecided, Unsupported

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_FLOATS = ("BF16", "F16", "F32")


def optional_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Undecided(f"generating text needs the package {name}: pip install 'warpsmith[generate]'") from error


def _special_float(fields: dict[str, Any]) -> Any:
    """Transformers writes these so, since JSON has none."""
    is_one = len(fields) == 1 and fields.get("__float__") in ("Infinity", "-Infinity", "NaN")
    return float(fields["__float__"]) if is_one else fields


class Checkpoint:
    """A file on the hub is fetched when it is first asked for, so a model that is refused costs no large download."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self._is_folder = Path(self.name).is_dir()
        if not self._is_folder and (Path(self.name).exists() or self.name.startswith((".", "/", "~"))):
            raise InputError(f"{self.name} is not a folder; give the one that holds config.json, or a name on the hub")

    def find(self, file: str) -> Path | None:
        if self._is_folder:
            path = Path(self.name, file)
            return path if path.is_file() else None
        hub = optional_module("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except hub.errors.LocalEntryNotFoundError as error:
            # A mirror's answer may lack the header by which the library knows a missing file.
            if isinstance(cause := error.__cause__, hub.errors.HfHubHTTPError) and cause.response.status_code == 404:
                return None
            raise Undecided(f"{self.name} is not a folder, and the hub can't be reached for its {file}") from error
        except hub.errors.EntryNotFoundError:
            return None
        except (hub.errors.HfHubHTTPError, hub.errors.HFValidationError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{self.name} is not a folder, and the hub does not give its {file}: {reason}") from error

    def path(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise InputError(f"{self.name} has no {file}")
        return path

    def json(self, file: str) -> dict[str, Any]:
        try:
            value = json.loads(self.path(file).read_bytes(), object_hook=_special_float)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.name}: {file} is damaged: {error}") from error
        if not isinstance(value, dict):
            raise InputError(f"{self.name}: {file} is damaged: it holds no JSON object")
        return value

    def shards(self) -> list[str]:
        if self.find(_SINGLE):
            return [_SINGLE]
        if not self.find(_INDEX):
            raise InputError(f"{self.name} has neither {_SINGLE} nor {_INDEX}; only safetensors are read")
        places = self.json(_INDEX).get("weight_map")
        if not isinstance(places, dict) or any(not isinstance(x, str) or Path(x).name != x for x in places.values()):
            raise InputError(f"{self.name}: {_INDEX} is damaged: its weight_map must name files beside it")
        return sorted(set(places.values()))

    def with_weights(self) -> Path:
        """The folder, once each of its safetensors is at hand and has a sound header."""
        safetensors, names = optional_module("safetensors"), set[str]()
        for shard in self.shards():
            try:
                opened = safetensors.safe_open(self.path(shard), "pt")
            except safetensors.SafetensorError as error:
                raise InputError(f"{self.name}: {shard} is damaged: {error}") from error
            if twice := names.intersection(own := opened.keys()):
                raise InputError(f"{self.name}: {min(twice)} is in {shard} and in another shard too")
            names.update(own)
            for name in own:
                if (dtype := opened.get_slice(name).get_dtype()) not in _FLOATS and name.endswith("weight"):
                    raise Unsupported(f"{self.name}: {name} is {dtype}; only bfloat16, float16 and float32 are read")
        return self.path("config.json").parent
