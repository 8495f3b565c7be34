"""An episode's live interpreter. Each line of stdin is code, and descriptor 3 gets each answer."""

import ast
import base64
import io
import json
import linecache
import os
import signal
import sys
import traceback
import types

BACKEND = "_mayfly_backend"
IMAGES_MAX_BYTES = 6 << 20
VALUE_MAX_CHARACTERS = 100_000

images: "list[bytes]" = []


def take_figures(*_args: object, **_options: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        for number in pyplot.get_fignums():
            image = io.BytesIO()
            pyplot.figure(number).savefig(image, format="png")
            images.append(image.getvalue())
        pyplot.close("all")


class PlotBackend:
    """Is asked first about each import. It supplies a backend whose show() keeps each figure."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            agg = __import__("matplotlib.backends.backend_agg", fromlist=["FigureCanvasAgg"])
            backend = sys.modules[BACKEND] = types.ModuleType(BACKEND)
            vars(backend).update(FigureCanvas=agg.FigureCanvasAgg, show=take_figures)
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"


def evaluate(code: str, name: str, scope: "dict[str, object]") -> "str | None":
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    tree = ast.parse(code, name)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(tree, name, "exec"), scope)
        return None
    del tree.body[-1]
    exec(compile(tree, name, "exec"), scope)
    value = eval(compile(ast.Expression(last.value), name, "eval"), scope)
    if value is None:
        return None
    scope["_"] = value
    picture = None if isinstance(value, type) else getattr(value, "_repr_png_", None)
    drawn = picture() if picture else None
    if isinstance(drawn, bytes):
        images.append(drawn)
    return repr(value)[:VALUE_MAX_CHARACTERS]


def explain(error: BaseException) -> int:
    """Says what Python would say, without this file's frames, and returns the exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 255
        print(error.code, file=sys.stderr)
        return 1
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<call "):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    return 1


def run(code: str, name: str, scope: "dict[str, object]") -> "dict[str, object]":
    value, exit_code = None, 0
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            value = evaluate(code, name, scope)
            take_figures()
        finally:
            signal.signal(signal.SIGINT, lambda *_: None)
    except BaseException as error:
        exit_code = explain(error)
    while sum(map(len, images)) > IMAGES_MAX_BYTES:
        print("[an image was left out: one call returns 6 MiB of them]", file=sys.stderr)
        images.pop()
    encoded = [base64.b64encode(image).decode() for image in images]
    del images[:]
    printable = value and value.encode(errors="backslashreplace").decode()
    return {"value": printable, "exit_code": exit_code, "images": encoded}


def serve() -> None:
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(3), "wb") as answers:
        os.close(3)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        sys.meta_path.insert(0, PlotBackend)
        own_pid, own_module = os.getpid(), sys.modules["__main__"]
        sys.modules["_mayfly_interpreter"] = own_module
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        for number, line in enumerate(calls, 1):
            answer = run(json.loads(line), f"<call {number}>", vars(main))
            if os.getpid() != own_pid:
                os._exit(0)
            answers.write(json.dumps(answer).encode() + b"\n")
            answers.flush()


serve()
