#!/bin/sh
# Runs in the install's jail: installs layer/package-lock.json from the registry $1.
# Exits with 69 if the image lacks the installer, and with 75 if the registry is at fault.

command -v npm >/dev/null || exit 69
cd layer || exit 1
npm ci --registry="$1" --no-audit --no-fund --no-update-notifier --loglevel=error \
    --fetch-retries=1 --fetch-retry-mintimeout=200 --fetch-retry-maxtimeout=200 \
    --fetch-timeout=60000 2>../npm.log && exit 0

# The cause comes first. What follows it is the command's usage and the path of a log.
sed -E '/^npm (error|ERR!) (Clean install a project|A complete log)/,$d' ../npm.log >&2
down='E5[0-9][0-9]|E401|E429|ECONN[A-Z]*|E[A-Z]*TIME(D)?OUT|FETCH_ERROR|[A-Z_]*CERT[A-Z_]*'
grep -E -q "^npm (error|ERR!) code ($down)\$" ../npm.log && exit 75
exit 1
