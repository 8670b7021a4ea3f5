"""Depth from one image and disparity from a stereo pair.

__init__.pyi lists the public API, which is all that a plugin may import. Each name is imported when
first used, so registering a plugin loads neither torch nor numpy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
