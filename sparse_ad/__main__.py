import sys

from sparse_ad.cli import console

sys.exit(console())
