# shellcheck shell=sh disable=SC2086
# Builds Java, and writes the options and the class to start it with in $OUT/main-class.

vm="-J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData -J-Xss64m -J-Duser.language=en"
vm="$vm -J-XX:MaxRAM=${MEMORY_MB}m -J-XX:MaxRAMPercentage=75 -J-XX:InitialRAMPercentage=20"
[ ! -e "$PREPARED/javac.jsa" ] || vm="$vm -J-XX:SharedArchiveFile=$PREPARED/javac.jsa -J-Xlog:disable"

# javac insists that a file is named after its public class. If the guess is wrong, it says so.
compile_as() {
    name=$1 path=$1 status=0
    shift
    if [ "$name" != "$SOURCE" ]; then
        [ ! -e "$name" ] || path=/tmp/$name
        cp "$SOURCE" "$path"
    fi
    javac $vm -encoding UTF-8 -d "$OUT" "$@" "$path" 2>/tmp/said || status=$?
    [ "$name" = "$SOURCE" ] || rm "$path"
}
# It also refuses the byte-order mark that some editors write.
mark=$(printf '\357\273\277')
read -r first <"$SOURCE" || :
case $first in "$mark"*) sed -i "1s/$mark//" "$SOURCE" ;; esac

guess=$(sed -n 's/^public \(final \)*class \([A-Za-z0-9_]*\)\([[:space:]{].*\)*$/\2.java/p' "$SOURCE")
case $guess in '' | *[[:space:]]*) guess=$SOURCE ;; esac
compile_as "$guess" "$@"
if [ $status != 0 ]; then
    wanted=$(sed -n '/should be declared in a file named /{s/.* //p;q;}' /tmp/said)
    case $wanted in */*) ;; *.java) compile_as "$wanted" "$@" ;; esac
fi
[ ! -s /tmp/said ] || cat /tmp/said >&2
[ $status = 0 ] || exit $status

type od >/dev/null && type awk >/dev/null || exit 127
cd "$OUT" || exit
main=$(grep -rl main . | while read -r file; do
    class=$(echo "${file%.class}" | cut -c 3- | tr / .)
    rank=$(od -An -v -tu1 "$file" |
        LC_ALL=C awk -v source="$name" -v class="$class" -f "$HOOKS/java-main.awk")
    [ -z "$rank" ] || echo "$rank $class"
done | sort -n | sed 's/^[0-9]* //;q')
if [ -z "$main" ]; then
    echo 'error: no class has a main(String[]) method' >&2
    exit 1
fi

# What the compiler was told to find or allow, the program needs too.
previous=
for argument; do
    case $previous=$argument in
    -cp=* | -classpath=* | --class-path=*) libraries=$argument ;;
    *=--class-path=*) libraries=${argument#*=} ;;
    *=--enable-preview) echo "$argument" ;;
    esac
    previous=$argument
done >main-class
[ -z "${libraries:=$CLASSPATH}" ] ||
    printf '%s\n' "/build/.build:$libraries" | sed 's/["\\]/\\&/g;s/.*/-cp "&"/' >>main-class
echo ${ONLINE_JUDGE:+-DONLINE_JUDGE=true} "$main" >>main-class
