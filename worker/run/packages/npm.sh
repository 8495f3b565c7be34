#!/bin/sh
# Runs in the install's jail: installs layer/package-lock.json from the registry $1.
# Exits with 69 if the image lacks the installer, and with 75 if the registry is at fault.

command -v npm >/dev/null || exit 69
# With index.pem, the proxy answers for the registry, in order to add its login. The other
# hosts still need the authorities that npm would have trusted.
if [ -e index.pem ]; then
    {
        cat index.pem "$(npm config get cafile)" || node -p 'tls.rootCertificates.join("\n")'
        cat "$NODE_EXTRA_CA_CERTS"
    } >trusted.pem 2>/dev/null
    export npm_config_cafile="$PWD/trusted.pem"
fi
cd layer || exit 1
# From version 12, npm runs no install script unless told to. Here the jail makes them safe.
export npm_config_dangerously_allow_all_scripts=true
npm ci --registry="$1" --no-audit --no-fund --no-update-notifier --loglevel=error \
    --fetch-retries=1 --fetch-retry-mintimeout=200 --fetch-retry-maxtimeout=200 \
    --fetch-timeout=60000 2>../npm.log && exit 0

# The cause comes first. What follows it is the command's usage and the path of a log.
sed -E '/^npm (error|ERR!) (Clean install a project|A complete log)/,$d' ../npm.log >&2
down='E5[0-9][0-9]|E401|E408|E429|ECONN[A-Z]*|EPIPE|E[A-Z_]*TIME(D)?OUT|ERR_(SOCKET|SSL|TLS)_[A-Z_]*'
down="$down|FETCH_ERROR|[A-Z_]*CERT[A-Z_]*|UNABLE_TO_VERIFY_LEAF_SIGNATURE"
# Only the first code is npm's own: later lines quote what a package's script printed.
grep -E -m 1 '^npm (error|ERR!) code ' ../npm.log | grep -E -q " ($down)\$" && exit 75
exit 1
