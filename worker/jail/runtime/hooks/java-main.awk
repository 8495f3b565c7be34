# Reads one class file, as `od -An -v -tu1` prints it, and says how good an entry class it is.
# Prints nothing if it has no main method, and otherwise a number: the lowest is the best.
# `source` is the name of the job's file. Chapter 4 of the JVM specification has the format.
{ for (i = 1; i <= NF; i++) byte[size++] = $i }

function take(count,  value) {
    for (value = 0; count-- > 0;) value = value * 256 + byte[at++]
    return value
}

function skip(count) { at += count }

function read_constants(  count, n, tag, left) {
    for (count = take(2); ++n < count;) {
        tag = take(1)
        if (tag == 1) {
            for (left = take(2); left > 0; left--) text[n] = text[n] sprintf("%c", take(1))
            is_own = is_own || text[n] == source
        } else if (tag == 5 || tag == 6) {
            skip(8); n++
        } else {
            skip(tag ~ /^(7|8|16|19|20)$/ ? 2 : tag == 15 ? 3 : 4)
        }
    }
}

# From Java 25, whose version is 69, main need not be public or static, or take arguments.
function has_main(  count, flags, name, type, attributes, found) {
    for (count = take(2); count > 0; count--) {
        flags = take(2); name = text[take(2)]; type = text[take(2)]
        for (attributes = take(2); attributes > 0; attributes--) { skip(2); skip(take(4)) }
        if (name != "main") continue
        if (type == "([Ljava/lang/String;)V" && flags % 16 == 9) found = is_classic = 1
        if (version >= 69 && type ~ /^\((\[Ljava\/lang\/String;)?\)V$/ && flags % 4 != 2) found = 1
    }
    return found
}

END {
    at = 6; version = take(2); read_constants()
    is_public = take(2) % 2; skip(4); skip(2 * take(2))
    has_main() # The fields, which have the same form as the methods.
    if (!has_main()) exit
    print !is_own * 16 + !is_classic * 8 + (class ~ /\$/) * 4 + !is_public * 2 + (class !~ /(^|\.)Main$/)
}
