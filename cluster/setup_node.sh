#!/usr/bin/env bash
# Installs the packed episweep on a node, and writes ../activate.sh for the commands that follow.
#
#   setup_node.sh new EXTRAS [PACKAGE...]   a new environment, with the packing machine's versions
#   setup_node.sh existing ENVIRONMENT      the libraries of an environment that is left as it is
set -euo pipefail

packed=$(cd "$(dirname "$0")" && pwd)
home=$(dirname "$packed")
wheel=$packed/$(cat "$packed/wheel.txt")
mode=$1
shift

# Machines that share a home folder run this at the same time.
exec 9>"$home/setup.lock"
flock 9 || true

fail() {
    echo "episweep: $*" >&2
    exit 1
}

# A running study would go on with a mixture of two set-ups. `ray up` has already copied the new files, from
# which the autoscaler would set workers up, so those that were accepted are put back.
accepted=$home/accepted
launch_file=~/ray_bootstrap_config.yaml
set_up=$(cat "$packed"/*.txt - <<<"$mode $* ${UV_TORCH_BACKEND-}" | cksum)
if [ -f "$accepted/set-up" ] && [ "$(cat "$accepted/set-up")" != "$set_up" ] &&
    (. "$home/activate.sh" && python -P -m cluster.onhead.busy) >/dev/null 2>&1; then
    [ ! -f "$accepted/launch" ] || cp "$accepted/launch" "$launch_file"
    rm -rf "$packed"
    cp -a "$accepted/install" "$packed"
    fail "a job is running on other versions or packages; stop it, and run \`ray up\` again"
fi

if [ "$mode" = new ]; then
    extras=$1
    shift
    environment=$home/env
    python_version=$(cat "$packed/python.txt")
    PATH=$PATH:$home/uv
    if ! command -v uv >/dev/null; then
        curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL=$home/uv sh
    fi
    build=${UV_TORCH_BACKEND:-$(cat "$packed/torch-build.txt")}
    if [ "$(cat "$environment/.made-for" 2>/dev/null)" != "$python_version $build" ]; then
        rm -rf "$environment"
        uv venv --python "$python_version" "$environment"
        echo "$python_version $build" >"$environment/.made-for"
    fi
    cd "$packed"
    uv pip install --python "$environment/bin/python" --compile-bytecode --constraint constraints.txt \
        ${build:+--torch-backend "$build"} --reinstall-package episweep \
        -- "./${wheel##*/}${extras:+[$extras]}" "$@"
    site=
else
    environment=${1/#\~/$HOME}
    [ -x "$environment/bin/ray" ] || fail "$environment on $(hostname) is no environment with Ray"
    wanted=$(sed -n 's/^ray==//p' "$packed/constraints.txt")
    found=$("$environment/bin/python" -c 'from importlib.metadata import version; print(version("ray"))')
    [ "$found" = "$wanted" ] || fail "$environment on $(hostname) has Ray $found, and needs $wanted"
    site=$home/site
    if ! cmp -s "$wheel" "$site/.wheel"; then
        rm -rf "$site"
        "$environment/bin/python" -m zipfile -e "$wheel" "$site"
        cp "$wheel" "$site/.wheel"
    fi
fi

{
    printf 'export PATH=%q:"$PATH"\n' "$environment/bin"
    if [ -n "$site" ]; then printf 'export PYTHONPATH=%q"${PYTHONPATH:+:$PYTHONPATH}"\n' "$site"; fi
    echo 'export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled'
    echo '# Nodes that are set up on different days may get different patch releases of Python.'
    echo 'export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor'
    echo '# The second autoscaler never starts workers on machines of your own.'
    echo 'export RAY_enable_autoscaler_v2=0'
    echo '# `ray up` silences warnings, those about your data too.'
    echo 'unset PYTHONWARNINGS'
    echo 'ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -Hn)"'
} >"$home/activate.sh.new"
mv "$home/activate.sh.new" "$home/activate.sh"

rm -rf "$accepted"
mkdir -m 700 "$accepted"
cp -a "$packed" "$accepted/install"
[ ! -f "$launch_file" ] || cp "$launch_file" "$accepted/launch"
echo "$set_up" >"$accepted/set-up"

# `ray down`, `ray exec` and `ray attach` look for `ray` in a login shell. Other shells are left as they are.
activate=$(printf %q "$home/activate.sh")
hook="case \${BASH_EXECUTION_STRING-} in *'PYTHONWARNINGS=ignore && ('*) [ ! -f $activate ] || . $activate ;; esac"
grep -qsxF "$hook" ~/.bashrc || printf '\n# Lets the commands of `ray up` find episweep.\n%s\n' "$hook" >>~/.bashrc
