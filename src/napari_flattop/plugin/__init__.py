"""The napari plugin. Only `widget`, `menu`, `runs` and `worker` load Qt."""
