import sys

from sparse_ad.cli import main

sys.exit(main())
