#!/bin/sh
# Runs in the install's jail: installs the lockfile from the index $1 into layer/.
# Exits with 65 for a bad lockfile, 69 if the image lacks pip, and 75 if the index is at fault.

python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("pip"))' || exit 69
export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1 PIP_NO_CACHE_DIR=1
export PIP_INDEX_URL="$1" PIP_QUIET=1 PIP_RETRIES=2 PIP_BREAK_SYSTEM_PACKAGES=1
unset PIP_EXTRA_INDEX_URL PIP_FIND_LINKS
# With index.pem, the proxy answers for the index, in order to add its login. It checks the real
# certificate, and pip could trust one more only by dropping those of the other hosts.
if [ -e index.pem ] || [ "${1%%:*}" = http ]; then
    host=${1#*://} && export PIP_TRUSTED_HOST="${host%%/*}"
fi
mkdir layer
for lock in uv.lock pylock.toml; do
    [ ! -e $lock ] || python3 toml_lock.py $lock >requirements.txt || exit
done

if ! python3 -m pip install --no-deps --target layer --log pip.log -r requirements.txt; then
    # pip reports an index that is down as a package that does not exist. Its log knows better.
    down='Could not fetch URL .*: (5[0-9][0-9] |401 |429 |connection error|timed out|There was a problem)'
    down="$down|too many [0-9]+ error responses|HTTP error (5[0-9][0-9]|429)|Max retries exceeded"
    down="$down|ReadTimeoutError|Connection broken"
    grep -E -m 1 "$down" pip.log >cause || exit 1
    cat cause >&2
    exit 75
fi

# With no index, this installs nothing: it fails for a dependency that the lockfile left out.
# A resolver leaves none out, unless it was told to.
if [ ! -e toml_lock.py ] &&
    ! PYTHONPATH=$PWD/layer python3 -m pip install --no-index -r requirements.txt; then
    echo 'The lockfile has to pin every dependency too, as "pip freeze" does.' >&2
    exit 1
fi

# Python reads .pth files only in site folders, and PYTHONPATH does not make one.
set -- layer/*.pth
if [ -e "$1" ] && [ ! -e layer/sitecustomize.py ]; then
    echo 'import os, site; site.addsitedir(os.path.dirname(__file__))' >layer/sitecustomize.py
fi
