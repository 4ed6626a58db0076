import sys

from napari_flattop.cli import main

if __name__ == "__main__":
    sys.exit(main())
