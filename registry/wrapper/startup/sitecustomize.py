"""Notes in a journal which files a Python process reads and writes, for `registry run`.

Python imports this at start-up, because its folder is on PYTHONPATH. It runs inside someone's
training, in any Python from 3.8 on. So it imports only the standard library, prints nothing,
holds no file open, starts no thread, and lets no error of its own out.

An audit hook sees what Python opens. It does not see what a native library opens, so the few
functions in `_WATCHED` are wrapped when their modules are imported.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # importing `typing` would slow each process down
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_JOURNAL = os.environ.get("REGISTRY_RUN_JOURNAL", "")
#: A Python process that the command started shares this with all that it starts in turn.
_PROGRAM = "REGISTRY_RUN_PROGRAM"
_WRITES = os.O_WRONLY | os.O_RDWR
_NO_RESULTS = ("py", "pyc", "pyi", "so", "lock", "yaml", "yml", "toml", "md", "pem", "ttf")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/")
_INSTALLED = (
    *_SYSTEM,
    *(os.path.join(prefix, "lib", "") for prefix in (sys.prefix, sys.base_prefix)),
)
#: A data set can have millions of files. Only so many are noted of one ending in one folder,
_IN_A_FOLDER = 32
#: and only so many of one ending in all.
_OF_AN_ENDING = 500

#: A loop may load weights at every step, as into a target network. So many loads are looked at.
_MOST_LOADS = 8

_noted: set[str] = set()
_reads: dict[object, int] = {}
_writes: dict[object, tuple[int, float]] = {}
_modules_noted = 0
#: Weak references to the matrices that an optimizer was given.
_trained: list[Any] = []
_loads = 0


def _note(event: str, text: str, *details: object) -> None:
    """Append one line to the journal. One write keeps the lines of several processes apart."""
    line = ascii((time.time(), _program, event, text, *details)) + "\n"
    journal = os.open(_JOURNAL, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(journal, line.encode())
    finally:
        os.close(journal)


def _note_modules() -> None:
    """Note which packages have been imported, and from where, if there are new ones."""
    global _modules_noted
    if len(sys.modules) != _modules_noted:
        _modules_noted = len(sys.modules)
        names = [name for name in list(sys.modules) if "." not in name]
        _note("modules", sys.version.split()[0], names, [str(path) for path in sys.path])


def _opened(file: Any, is_written: bool, event: str = "read") -> None:
    """Log to the journal that a file was opened, unless many of its kind have been logged."""
    path = os.fsdecode(file)
    folder, _, name = path.rpartition(os.sep)
    ending = name.rpartition(".")[2] if "." in name else ""
    kind = folder, ending
    if is_written:
        count, last = _writes.get(kind, (0, 0.0))
        if count >= _IN_A_FOLDER and time.monotonic() < last + 1:
            return
    elif _reads.get(kind, 0) >= _IN_A_FOLDER or _reads.get(ending, 0) >= _OF_AN_ENDING:
        return
    if path in _noted and not is_written:
        return
    if ending in _NO_RESULTS or path == _JOURNAL or path.startswith(_INSTALLED):
        return
    if "-packages" in folder or "__pycache__" in folder:
        return
    if is_written:
        _writes[kind] = count + 1, time.monotonic()
        _note_modules()
        _note("write", os.path.abspath(path))
        return
    status = os.stat(path)
    _noted.add(path)
    for key in (kind, ending):
        _reads[key] = _reads.get(key, 0) + 1
    _note(event, os.path.abspath(path), status.st_size, status.st_mtime_ns)


def _on_open(path: Any, mode: object, flags: int) -> None:
    """Handle Python's `open` audit event, by logging the file."""
    if not isinstance(path, int):
        _opened(path, bool(flags & _WRITES))


def _on_chdir(path: object) -> None:
    """Forget what was noted, since a relative path now means another file."""
    _noted.clear()
    _reads.clear()


def _on_error(hook: object, kind: type, error: BaseException, traceback: object) -> None:
    """Log an uncaught exception to the journal."""
    _note_modules()
    _note("error", kind.__name__, str(error)[-2000:])


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.rename": lambda source, target, *folders: _opened(target, True),
    "os.chdir": _on_chdir,
    "sys.excepthook": _on_error,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass an audit event to its handler, and never let an error reach the training."""
    if event in _EVENTS:
        try:  # noqa: SIM105
            _EVENTS[event](*arguments)
        except Exception:
            pass


def _file_at(position: int, name: str, is_written: bool = False) -> Callable[..., None]:
    """Make a watcher for a function whose argument at this position, or of this name, is a path."""

    def log_path_argument(result: object, /, *arguments: object, **options: Any) -> None:
        _opened(options[name] if name in options else arguments[position], is_written)

    return log_path_argument


def _watch_h5py(result: None, file: Any, /, *arguments: object, **options: object) -> None:
    """Log the file that `h5py.File` has just opened."""
    _opened(file.filename, file.mode != "r")


def _watch_data_files(found: list[str], /, *arguments: object, **options: object) -> None:
    """Log as data each local file that the `datasets` library has resolved."""
    for path in found:
        if "://" not in path:
            _opened(path, False, "data")


def _watch_dataset(result: object, /, path: str, *arguments: object, **options: object) -> None:
    """Note a data set from a hub. A name such as `json` only says how to read local files."""
    is_format = "/" not in path and (options.get("data_files") or options.get("data_dir"))
    if not is_format and not os.path.exists(path):
        _note("dataset", path)


def _note_starts(matrices: list[Any]) -> None:
    """Note the shape and the first values of matrices that are about to be trained."""
    _note("starts", "", [(tuple(m.shape), m.detach().flatten()[:4].tolist()) for m in matrices])


def _watch_optimizer(
    result: None, optimizer: Any, /, *arguments: object, **options: object
) -> None:
    """Log the first values of the matrices just given to an optimizer. Sharded and lazy ones are
    skipped, since reading them could make other ranks wait."""
    import weakref

    torch = sys.modules["torch"]
    matrices = [
        each
        for each in optimizer.param_groups[-1]["params"]
        if type(each) is torch.nn.Parameter and each.device.type in ("cpu", "cuda", "mps")
        if each.requires_grad and each.dim() > 1
    ]
    _note_starts(matrices)
    _trained.extend(map(weakref.ref, matrices))


def _watch_load(result: object, /, *arguments: object, **options: object) -> None:
    """Log the trained matrices' first values again after weights are loaded, since a script may
    make its optimizer first."""
    global _loads
    if _trained and _loads < _MOST_LOADS:
        _loads += 1
        _note_starts([each for each in (alive() for alive in _trained) if each is not None])


#: By module: a function or class in it, and what to call with its result and its arguments.
_WATCHED: dict[str, list[tuple[str, Callable[..., None]]]] = {
    "safetensors": [
        ("safe_open", _file_at(0, "filename")),
        ("serialize_file", _file_at(1, "filename", True)),
    ],
    "torch.serialization": [("save", _file_at(1, "f", True))],
    "torch.optim.optimizer": [("Optimizer.add_param_group", _watch_optimizer)],
    "torch.nn.modules.module": [("Module.load_state_dict", _watch_load)],
    "torch.jit._serialization": [("load", _file_at(0, "f"))],
    # With a warm cache, `datasets` never opens the files that it was given.
    "datasets.data_files": [("resolve_pattern", _watch_data_files)],
    "datasets.load": [
        ("load_dataset", _watch_dataset),
        ("load_from_disk", _file_at(0, "dataset_path")),
    ],
    "pyarrow.parquet.core": [
        ("read_table", _file_at(0, "source")),
        ("ParquetFile.__init__", _file_at(1, "source")),
    ],
    "h5py._hl.files": [("File.__init__", _watch_h5py)],
}


def _watched(original: Any, watch: Callable[..., None]) -> Any:
    """Return a stand-in for a function or a native class, which calls `watch` after each call."""
    import functools

    def call_and_watch(*arguments: object, **options: object) -> object:
        result = original(*arguments, **options)
        try:  # noqa: SIM105
            watch(result, *arguments, **options)
        except Exception:
            pass
        return result

    if not isinstance(original, type):
        return functools.wraps(original)(call_and_watch)

    class StandIn(type):
        """A native class cannot be subclassed, and `isinstance` must still work."""

        __call__ = staticmethod(call_and_watch)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> object:
            return getattr(original, name)

    return StandIn(original.__name__, (), {"__doc__": original.__doc__})


def _watch_module(module: Any) -> None:
    """Replace the watched functions of a module that has just been imported."""
    for dotted, watch in _WATCHED.get(module.__name__, ()):
        try:
            holder, _, name = dotted.rpartition(".")
            owner = getattr(module, holder) if holder else module
            stand_in = _watched(getattr(owner, name), watch)
            if getattr(stand_in, "__qualname__", None) == dotted:
                stand_in.__module__ = module.__name__  # so that pickle finds it by its name
            setattr(owner, name, stand_in)
        except Exception:
            pass


class _ImportWatcher:
    """Lets the other finders find a watched module, and has it watched once it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Find a module as usual, and wrap its watched functions once it is imported."""
        if name not in _WATCHED:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        # Only this kind of loader is made anew for each module.
        if spec is not None and type(spec.loader).__name__ == "SourceFileLoader":
            loader = spec.loader

            def run_and_watch(module: Any) -> None:
                del loader.exec_module
                loader.exec_module(module)
                _watch_module(module)

            loader.exec_module = run_and_watch
        return spec


def _load_the_usual_sitecustomize() -> None:
    """Leave the search path, and import the `sitecustomize` that this one hides, if any."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if path != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    try:
        _program = os.environ.setdefault(_PROGRAM, f"{os.getpid()} {time.time()}")
        _note("start", sys.executable)
        sys.addaudithook(_audit)
        sys.meta_path.insert(0, _ImportWatcher())
    except Exception:
        pass
    _load_the_usual_sitecustomize()
