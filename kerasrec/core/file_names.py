"""The names that Windows does not keep as they are, though it may not refuse them."""

import re

# Writing to "aux.png" reaches a device, and to "ab:c.png" a hidden stream of the file "ab".
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_MISREAD = re.compile(r'[\0-\x1f<>:"|?*]|[ .]$')


def is_device(name: str) -> bool:
    return bool(_DEVICE.fullmatch(name))


def suits_windows(name: str) -> bool:
    """Whether Windows can hold a file or a folder of this name."""
    return not (is_device(name) or _MISREAD.search(name))
