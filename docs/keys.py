"""Prints docs/keys.md from the workbench's own lists: ./uvw run python docs/keys.py > docs/keys.md"""

from shamrun.app.tui.keys import spelt
from shamrun.app.tui.screens.start_screen import START_KEYS
from shamrun.app.tui.screens.study_screen import StudyScreen

print("# Keys\n\n`?` shows this list in [the workbench](workbench.md). This page is made by `docs/keys.py`.")
for title, bindings in (StudyScreen.key_groups() | {"With no study open": START_KEYS}).items():
    print(f"\n## {title}\n\n| Key | Does |\n| --- | --- |")
    for binding in bindings:
        print(f"| {' '.join(f'`{name}`' for name in spelt(binding))} | {binding.tooltip} |")
