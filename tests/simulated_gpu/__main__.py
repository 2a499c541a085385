"""Runs a command on a simulated card."""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from simulated_gpu.cards import CARDS, environment

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--card", choices=CARDS, default="rtx4080")
parser.add_argument("--dry", action="store_true", help="skip the arithmetic of large tensors")
parser.add_argument("command", nargs=argparse.REMAINDER)
given = parser.parse_args()
os.execvpe(given.command[0], given.command, os.environ | environment(CARDS[given.card], given.dry))
