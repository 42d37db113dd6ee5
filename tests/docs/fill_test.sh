#!/usr/bin/env bash
# Tests fill.sh, whose path is the argument.
set -euo pipefail

fill=$(readlink -f "$1")
cd "$TEST_TMPDIR"

cat >page.md <<'END'
```java
first("a\n" & b);
...
```

```sh
not code
```

- In a list:
  ```java
  second();
  ```

```c++
third();
```
END

# Fails unless the template on standard input is refused with the message.
refused() {
  cat >template
  if "$fill" java template page.md >/dev/null 2>log || ! grep -qF "$1" log; then
    echo "expected the error '$1', but got '$(<log)'" >&2
    return 1
  fi
}

printf '%s\n' '{' '  @page.md 2@' '@page.md 1@' '}' >template
"$fill" java template page.md >filled
printf '%s\n' '{' '// From page.md:12' '  second();' '// From page.md:2' 'first("a\n" & b);' '' '}' |
  diff - filled

echo '@page.md 1@' >template
"$fill" cpp template page.md >filled
printf '%s\n' '#line 16 "page.md"' 'third();' '#line 2 "template"' | diff - filled

echo '@page.md 1@' | refused 'page.md:11: nothing compiles this block. Add @page.md 2@'
printf '@page.md %d@\n' 1 2 3 | refused 'template:3: no java block matches @page.md 3@'
echo '```java' >>page.md
printf '@page.md %d@\n' 1 2 3 | refused 'page.md:18: this block is not closed'
