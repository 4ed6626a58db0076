"""The napari plugin. Only `widget`, `worker` and `runs` need Qt, and `samples` not even napari."""
