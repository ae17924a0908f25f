"""NumPy's algebra on arrays that NumPy cannot touch. With it, a CPU finds code that confuses host and GPU arrays."""

import numpy as np

from plm_cluster.stats.algebra import NUMPY, Algebra


class Held:
    """Like a GPU's array, it has a shape and can be cut into runs of rows, but does no arithmetic."""

    def __init__(self, values):
        assert values.flags.c_contiguous
        self.values = values
        self.shape = values.shape
        self.size = values.size
        self.ndim = values.ndim

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        return Held(self.values[rows])

    def __array__(self, *_, **__):
        raise TypeError("The array is not on the host.")


class Apart:
    """Its methods are those of `Algebra`. `used` has the names of those that were called."""

    device = None
    threads = 1
    inverse = Algebra.inverse

    def __init__(self):
        self.used = set()

    def close(self):
        pass

    def to_backend(self, array):
        return Held(np.array(array, order="C"))

    def to_host(self, array):
        return array.values.copy()

    def copy(self, source, out):
        out.values[:] = source.values if isinstance(source, Held) else source

    def blend(self, rows, keeps, others, takes):
        NUMPY.blend(rows.values, keeps, others.values, takes)

    def side_by_side(self, pieces):
        return Held(NUMPY.side_by_side([piece.values for piece in pieces]))

    def eigenvectors(self, matrix):
        self.used.add("eigenvectors")
        values, vectors = NUMPY.eigenvectors(matrix.values)
        return values, Held(vectors)

    def __getattr__(self, name):
        def method(*arguments, **keywords):
            self.used.add(name)
            assert not any(isinstance(argument, np.ndarray) for argument in arguments), f"{name} got a host array"
            plain = [argument.values if isinstance(argument, Held) else argument for argument in arguments]
            result = getattr(NUMPY, name)(*plain, **keywords)
            if isinstance(result, tuple):
                return self.to_backend(result[0]), *result[1:]
            return self.to_backend(result) if isinstance(result, np.ndarray) else result

        return method
