"""Writing a launch file, and beside it the install that it ships."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cluster import install
from cluster.launch.machine_types import disk_on_gcp
from cluster.launch.options import CloudOptions, LaunchOptions, SshOptions
from cluster.writing import Destination


def write_launch_file(
    path: Path, options: LaunchOptions, *, force: bool = False, say: Callable[[str], None] = print
) -> Path:
    """Write the file, and return the folder of the packed install."""
    file = Destination(path, replace=force, remedy="give --force to replace it")
    if isinstance(options, SshOptions) and not options.ssh_key.startswith("~"):
        # Ray reads paths from wherever it is run.
        options = options.model_copy(update={"ssh_key": str(Path(options.ssh_key).absolute())})
    packed = file.path.absolute().with_suffix(install.SUFFIX)
    install.pack(packed, say)
    file.write(render(options, path.name, str(packed)).encode())
    return packed


def render(options: LaunchOptions, file: str, packed: str) -> str:
    """The text of a launch file called `file`, which ships the folder `packed`."""
    templates = Environment(
        loader=PackageLoader("cluster.launch"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["yaml"] = lambda value: json.dumps(value, ensure_ascii=False)
    home = f"~/.episweep/{options.name}"
    if options.environment:
        arguments = ["existing", options.environment]
    else:
        arguments = ["new", options.provider if isinstance(options, CloudOptions) else "", *options.pip]
    return templates.get_template(f"{options.provider}.yaml.j2").render(
        o=options,
        file=shlex.quote(" ".join(file.splitlines())),
        home=home,
        packed=packed,
        disk_on_gcp=disk_on_gcp,
        setup=(f"UV_TORCH_BACKEND={options.build} " if options.build else "")
        + f"bash {home}/install/setup_node.sh {shlex.join(arguments)}",
    )
