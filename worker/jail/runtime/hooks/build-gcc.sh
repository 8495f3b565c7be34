# shellcheck shell=sh disable=SC2086
# Builds C or C++ with $compiler, which includes its flags, and $libraries.
# It first tries a precompiled header and a faster linker. Whatever they could have had a hand in
# saying is said by a plain build instead.

# Sets `header` to one that holds nothing but what the source includes before anything else.
# The standard headers may come in any order, and twice.
choose_header() {
    found=' ' in_comment='' mark=$(printf '\357\273\277')
    while read -r line; do
        line=${line#"$mark"}
        # Quotes find the same header, unless the job has a file of that name.
        case $line in '#include'*'"bits/stdc++.h"' | '#include'*'"bits/stdc++.h"'[[:space:]])
            [ -e bits ] || line='#include <bits/stdc++.h>' ;;
        esac
        case $in_comment$line in
        *\\ | *\\?) break ;;
        '/*'*'*/'*[![:space:]]*) break ;;
        '/*'*'*/'*) in_comment= ;;
        '/*'*) in_comment='/* ' ;;
        '' | [[:space:]] | //*) ;;
        '#include <'*'>'* | '#include<'*'>'*)
            name=${line#*<} rest=${line#*>}
            case ${name%%>*} in
            bits/stdc++.h | assert.h | ctype.h | limits.h | math.h | std*.h | string.h) ;;
            *[!a-z_]*) break ;;
            esac
            found="$found${name%%>*} "
            case $rest in */\**) break ;; esac
            ;;
        *) break ;;
        esac
    done <"$SOURCE"
    has() { case $found in *" $1 "*) ;; *) return 1 ;; esac }
    if has bits/stdc++.h; then
        header=all.h
    elif has iostream && has vector && has algorithm; then
        header=common.h
    elif has iostream; then
        header=streams.h
    fi
}

hook=$HOOKS/stdio.o header='' quick='' is_plain=yes
for argument; do
    case $argument in
    -m16 | -m32 | -mx32 | -nostdlib | -nodefaultlibs | -nolibc) hook='' is_plain='' ;;
    -W[alp],*) is_plain= ;;
    -[DOWgl]* | -std=*) ;;
    *) is_plain= ;;
    esac
done
if [ $is_plain ]; then
    [ ! -e "$PREPARED/all.h.gch" ] || [ "$CPATH$CPLUS_INCLUDE_PATH" ] || choose_header
    [ -z "$header" ] || quick="-include $PREPARED/$header"
    ! command -v ld.gold >/dev/null || quick="$quick -fuse-ld=gold -fno-use-linker-plugin"
fi
# shellcheck disable=SC2154
set -- ${ONLINE_JUDGE:+-DONLINE_JUDGE} -o "$OUT/main" $hook "$SOURCE" "$@" $libraries
if [ "$quick" ]; then
    status=0
    # shellcheck disable=SC2154
    $compiler $quick "$@" 2>/tmp/said || status=$?
    [ $status != 0 ] || [ -s /tmp/said ] || exit 0
    others="included from|^/|collect2|cc1|PCH|internal compiler|command-line|$PREPARED"
    if [ $status -le 1 ] && ! grep -Eq "$others" /tmp/said; then
        cat /tmp/said >&2
        exit $status
    fi
    rm /tmp/said
fi
exec $compiler "$@"
