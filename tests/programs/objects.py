"""What scripts do with memory: build, serialise, parse and drop many small objects."""

import ast
import collections
import hashlib
import json
import random
import re
import sys

scale = int(sys.argv[1])
rng = random.Random(1)
digest = hashlib.sha256()
words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 12))) for _ in range(5000)]


def tree(depth: int) -> tuple:
    return (tree(depth - 1), tree(depth - 1)) if depth else ()


records = [
    {"id": n, "name": rng.choice(words), "tags": rng.choices(words, k=n % 9), "score": n / 7}
    for n in range(4000 * scale)
]
text = json.dumps(records)
records = sorted(json.loads(text), key=lambda record: (record["name"], record["id"]))

index = collections.defaultdict(list)
for record in records:
    for tag in record["tags"]:
        index[tag[:3]].append(f"{record['name']}:{record['id']}")
digest.update(repr(sorted((key, len(set(names))) for key, names in index.items())).encode())
digest.update(repr(collections.Counter(re.findall("[a-z]+", text)).most_common(50)).encode())

for _ in range(scale):
    picks = zip(rng.choices(words, k=100), rng.choices(words, k=100))
    source = "\n".join(f"def f_{a}(x): return [x.a_{b} + {n} for _ in x]" for n, (a, b) in enumerate(picks))
    digest.update(ast.dump(ast.parse(source)).encode())
    digest.update(repr(tree(13)).encode())

print(len(records), digest.hexdigest())
