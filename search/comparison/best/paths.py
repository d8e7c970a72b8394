"""The paths and the code that an output's study names, as seen from another folder."""

import glob
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cluster.bundle import original_path
from cluster.storage import Folder
from data_prep.spec import checked
from models.settings.paths import NamedPath, texts_in, with_texts
from models.user_code.interactive import MAIN
from models.user_code.source import Source
from search.errors import StudyError
from search.store import schema
from search.store.manifest import Manifest


class Move:
    """It runs none of the study's code, and needs none of its files."""

    def __init__(self, manifest: Manifest, folder: Path, base: str | Path | None) -> None:
        self.copied: dict[str, str] = {}
        """Code that no path leads to, such as a notebook's, and the folder that is to hold a copy."""
        self._folder = folder.resolve()
        self._base = Path(base or original_path(manifest.base)).expanduser().resolve()
        self._sources = manifest.sources | {own.name: own.source for own in manifest.own_metrics.values()}
        named = (name for name in manifest.named_paths if not NamedPath(name, "", "").may_be_a_word)
        self._paths = {*manifest.folder_encoders, *named}
        self._files: dict[str, str] = {}

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        named = list(texts_in(values))
        places = {name: self._path(name) for name in named if name in self._paths}
        places |= {name: self._code(name) for name in named if name in self._sources}
        return dict(with_texts(values, places))

    def data(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        spec = checked(entry)
        places: dict[str, Any] = {field: self._pattern(typed) for field, typed in spec.local_paths().items()}
        if spec.hub and (self._base / spec.hub).is_dir():
            places["hub"] = self._path(spec.hub)
        tests = {test: dict(options) for test, options in spec.tests.items()}
        for (test, field), typed in spec.test_paths().items():
            tests[test][field] = self._pattern(typed)
        return {**entry, **places} | ({"tests": tests} if tests else {})

    def write_code(self) -> None:
        """A copy's folder is named by its hash, so a file that is there already is the user's edit of it."""
        folder = Folder(self._folder)
        for name, text in self._files.items():
            if not folder.exists(name):
                folder.write(name, text.encode())

    def _pattern(self, typed: str) -> str:
        return self._path(typed, is_pattern=glob.escape(typed) != typed and not (self._base / typed).exists())

    def _path(self, typed: str, is_pattern: bool = False) -> str:
        if typed.startswith(("/", "~")) or self._base == self._folder:
            return typed
        if not self._base.is_dir():
            raise StudyError(
                f"{typed} lay in {self._base}, which is gone. Name the study's folder with --base"
            )
        is_near = os.path.commonpath([self._base, self._folder]) != self._base.anchor
        way = os.path.relpath(self._base, self._folder) if is_near else str(self._base)
        way = way if way.startswith(("/", "..")) else f"./{way}"
        return posixpath.join(glob.escape(way) if is_pattern else way, typed.removeprefix("./"))

    def _code(self, name: str) -> str:
        target, _, attribute = name.rpartition(":")
        if target.endswith(".py"):
            moved = f"{self._path(target)}:{attribute}"
            return moved if (self._base / target).is_file() else self._copy(name)
        if target == MAIN:
            return self._copy(name)
        top = target.partition(".")[0]
        if (self._base / f"{top}.py").is_file():
            return f"{self._path(f'./{top}.py')}:{attribute}" if self._base != self._folder else name
        return self._copy(name) if (self._base / top).is_dir() and self._base != self._folder else name

    def _copy(self, name: str) -> str:
        try:
            source = TypeAdapter(Source).validate_python(self._sources[name])
        except ValidationError as error:
            raise StudyError(f"a source in {schema.MANIFEST} is damaged") from error
        place = self.copied[name] = f"episweep_{source.digest[:8]}"
        files, entry = dict(source.files), f"{source.module}.py"
        if entry not in files:
            entry = "episweep_entry.py"
            files[entry] = f"from {source.module} import {source.attribute}\n"
        self._files |= {f"{place}/{file}": text for file, text in files.items()}
        return f"./{place}/{entry}:{source.attribute}"
