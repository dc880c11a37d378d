"""Type aliases for the arrays that pass between the layers.

They document intent. All are typed loosely, because numpy's and OpenCV's stubs widen most results.
"""

from typing import Any

from numpy.typing import NDArray

ImageArray = NDArray[Any]  # samples in a file's own dtype, (height, width, channels)
FloatArray = NDArray[Any]  # float32, unless a docstring says otherwise
BoolArray = NDArray[Any]
IndexArray = NDArray[Any]
ArrayOrTensor = Any  # float32, in a numpy array or in a torch tensor with a leading batch axis
