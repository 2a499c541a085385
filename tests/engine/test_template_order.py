"""The templates that become clusters are the same in every process, since a verdict depends on them."""

import os
import subprocess
import sys

PROGRAM = """
import random
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.templates import find_templates

rng = random.Random(0)
places = ["garden", "station", "market", "kitchen", "library", "school"]
items = []
for number in range(250):
    chosen = rng.sample(places, 3)
    story = " ".join(f"Tom is in the {place}." for place in chosen)
    prompt = f"{story} Who is in the {rng.choice(chosen)} now?"
    items.append(Item(id=str(number), prompt=prompt, answers=("a",)))
print(sorted(find_templates(items).template_by_item.items()))
"""


def test_clusters_do_not_depend_on_the_hash_seed():
    outputs = {
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(outputs) == 1
