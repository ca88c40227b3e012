# shellcheck shell=sh
# Sourced by the other scripts, after they set $root: makes .venv, and makes it again when pyproject.toml changes.
# Progress goes to stderr, so that a command's output can be piped even on the first run.

venv="${root:?}/.venv"

find_python() {
    for candidate in python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "failwise needs Python 3.11 or newer, and there is none on PATH." >&2
    return 1
}

# prepare_environment [EXTRA]
prepare_environment() {
    stamp="$venv/installed-${1:-base}"
    # An editable install holds the checkout's path, so a moved checkout is installed again too.
    wanted="$root $(cksum <"$root/pyproject.toml")"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    echo "Installing into $venv ..." >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv" >&2
    fi
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -e ".${1:+[$1]}") >&2 </dev/null
    echo "$wanted" >"$venv/installed-base"
    echo "$wanted" >"$stamp"
}
