"""Writes the programs' inputs to the current folder: a C file, a git history and lines to sort."""

import random
import sys

scale = int(sys.argv[1])
rng = random.Random(2)
words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 12))) for _ in range(5000)]


def line() -> str:
    return " ".join(rng.choices(words, k=rng.randint(1, 9))) + "\n"


def statement(depth: int) -> str:
    a, b, n = rng.choice("abcd"), rng.choice("abcd"), rng.randint(1, 99)
    if depth == 0:
        return f"{a} {rng.choice('+-^|')}= p[({b} + {n}) & 63] * {rng.choice('abcd')};"
    body = " ".join(statement(rng.randrange(depth)) for _ in range(3))
    head = rng.choice([f"if ({a} > {b} + {n})", f"for (unsigned i = 0; i < ({b} & 15); i++)"])
    return f"{head} {{ {body} p[{n % 64}] = {a}; }}"


with open("functions.c", "w") as file:
    for n in range(5 * scale):
        call = f"f{rng.randrange(n)}(p, b, c)" if n else "0"
        file.write(f"unsigned f{n}(unsigned *p, unsigned a, unsigned b) {{ unsigned c = a, d = b; ")
        file.write(f"{statement(3)} {statement(3)} return a + d + {call}; }}\n")

with open("lines.txt", "w") as file:
    file.writelines(line() for _ in range(60000 * scale))

with open("history.txt", "w") as file:
    texts = [[line() for _ in range(rng.randint(20, 900))] for _ in range(200)]
    for n in range(50 * scale):
        file.write(f"commit refs/heads/main\ncommitter Test <test@example.com> {n} +0000\ndata 0\n")
        for number in rng.sample(range(len(texts)), 4):
            text = texts[number]
            for _ in range(5):
                at = rng.randrange(len(text))
                text[at : at + rng.randint(0, 2)] = [line(), line()]
            data = "".join(text)
            file.write(f"M 644 inline d{number % 12}/f{number}\ndata {len(data)}\n{data}\n")
