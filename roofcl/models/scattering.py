"""The order-2 scattering transform (Bruna and Mallat 2013), on kymatio's filters.

It computes the same coefficients as kymatio, faster:

- all orientations go through one batched FFT;
- a spectrum is subsampled while it is multiplied, by summing its aliases, and those where the
  wavelets are zero are skipped;
- the low-pass is separable, so with subsampling and unpadding it is two small matrix products.

A complex array here is a real one whose last axis has length 2.
"""

import math
from itertools import combinations, product

import numpy as np
import torch
import torch.nn.functional as F
from kymatio.scattering2d.filter_bank import filter_bank
from torch import Tensor, nn

_ALIAS_THRESHOLD = 1e-7
# The maximum element count of an intermediate array, to fit a CPU's cache or a GPU's memory
_WORKING_SET = {"cpu": 2**20}
_GPU_WORKING_SET = 2**27


class Scattering(nn.Module):
    """Maps images (n, c, size, size) to coefficients (n, c * paths, size / 2^J, size / 2^J)."""

    def __init__(self, size: int, scales: int, orientations: int) -> None:
        super().__init__()
        # Freeing one large block makes glibc retain smaller ones from then on. Otherwise it returns
        # each step's arrays to the system, and page faults take a third of the run time.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self.scales, self.padding = scales, 2**scales
        padded_size = size + 2 * self.padding
        bank = filter_bank(padded_size, padded_size, scales, orientations)

        def build_wavelets(scale: int, level: int) -> _Wavelets:
            spectra = [psi["levels"][level] for psi in bank["psi"] if psi["j"] == scale]
            return _Wavelets(np.stack(spectra), 2 ** (scale - level))

        self.pairs = list(combinations(range(scales), 2))
        self.first = nn.ModuleList(build_wavelets(scale, 0) for scale in range(scales))
        self.second = nn.ModuleList(
            build_wavelets(second_scale, first_scale) for first_scale, second_scale in self.pairs
        )
        self.low_pass = nn.ModuleList(
            _LowPass(spectrum, 2 ** (scales - level))
            for level, spectrum in enumerate(bank["phi"]["levels"])
        )
        self.paths = 1 + scales * orientations + len(self.pairs) * orientations**2
        self._elements_per_plane = (
            2 * padded_size**2 * max(orientations, (scales > 1) * orientations**2 // 4)
        )

    @torch.compiler.disable  # torch.compile does not support complex numbers
    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            planes = F.pad(images.float().contiguous(), [self.padding] * 4, "reflect").flatten(0, 1)
            if torch.jit.is_tracing():
                coefficients = self._scatter(planes)
            else:
                max_elements = _WORKING_SET.get(images.device.type, _GPU_WORKING_SET)
                map_size = images.shape[-1] >> self.scales
                coefficients = planes.new_empty(len(planes), self.paths, map_size, map_size)
                for chunk, out in zip(
                    *(
                        x.split(max(1, max_elements // self._elements_per_plane))
                        for x in (planes, coefficients)
                    ),
                    strict=True,
                ):
                    self._scatter(chunk, out)
        return coefficients.reshape(-1, images.shape[1] * self.paths, *coefficients.shape[2:])

    def _scatter(self, planes: Tensor, out: Tensor | None = None) -> Tensor:
        """Return the coefficients of `planes`, with the paths in kymatio's order."""
        spectrum = _compute_fft(planes)
        moduli = [wavelets(spectrum) for wavelets in self.first]
        paths = [self.low_pass[0](planes[:, None])]
        paths += [
            low_pass(modulus) for low_pass, modulus in zip(self.low_pass, moduli, strict=True)
        ]
        for scale, modulus in enumerate(moduli[:-1]):
            spectrum = _compute_fft(modulus)
            second_order = [
                self.low_pass[second_scale](wavelets(spectrum))
                for (first_scale, second_scale), wavelets in zip(
                    self.pairs, self.second, strict=True
                )
                if first_scale == scale
            ]
            paths.append(
                (second_order[0] if len(second_order) == 1 else torch.cat(second_order, 2)).flatten(
                    1, 2
                )
            )
        return torch.cat(paths, 1, out=out)


class _Wavelets(nn.Module):
    """Maps a spectrum (..., m, m, 2) to its convolutions' moduli (..., L, m / step, m / step)."""

    blocks: Tensor

    def __init__(self, spectra: np.ndarray, step: int) -> None:
        super().__init__()
        self.side = block_size = spectra.shape[-1] // step
        corners = product(range(0, step * block_size, block_size), repeat=2)
        blocks = {(y, x): spectra[:, y : y + block_size, x : x + block_size] for y, x in corners}
        self.aliases = [
            corner for corner, block in blocks.items() if abs(block).max() > _ALIAS_THRESHOLD
        ]
        # The divisor includes the mean over aliases and the inverse transform's normalisation.
        alias_blocks = np.stack([blocks[corner] for corner in self.aliases]) / spectra[0].size
        # Flattened, since channels-last would rearrange a buffer of four or five axes.
        flattened = torch.from_numpy(alias_blocks.repeat(2)).float()
        self.register_buffer("blocks", flattened, persistent=False)
        self.shape = (*alias_blocks.shape, 2)

    def forward(self, spectrum: Tensor) -> Tensor:
        parts = [
            spectrum[..., None, y : y + self.side, x : x + self.side, :] for y, x in self.aliases
        ]
        blocks = self.blocks.view(self.shape)
        alias_sum = parts[0] * blocks[0]
        for index in range(1, len(parts)):
            alias_sum = alias_sum.addcmul_(parts[index], blocks[index])
        real, imaginary = _compute_inverse_fft(alias_sum).unbind(-1)
        return real.square().addcmul_(imaginary, imaginary).sqrt_()


class _LowPass(nn.Module):
    matrix: Tensor

    def __init__(self, spectrum: np.ndarray, step: int) -> None:
        super().__init__()
        spectrum_1d = spectrum[0].astype(float) / math.sqrt(spectrum[0, 0])
        circulant = np.fft.ifft(np.fft.fft(np.eye(len(spectrum))) * spectrum_1d).real
        self.register_buffer(
            "matrix", torch.from_numpy(circulant[::step][1:-1]).float(), persistent=False
        )

    def forward(self, maps: Tensor) -> Tensor:
        return self.matrix @ (maps @ self.matrix.T)


def _compute_fft(maps: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        return _compute_dft_by_matmul(maps, torch.zeros_like(maps), sign=1)
    return torch.view_as_real(torch.fft.fft2(maps))


def _compute_inverse_fft(spectra: Tensor) -> Tensor:
    """Return the unnormalised inverse 2-D Fourier transform of `spectra`."""
    if torch.jit.is_tracing():
        return _compute_dft_by_matmul(spectra[..., 0], spectra[..., 1], sign=-1)
    return torch.view_as_real(torch.fft.ifft2(torch.view_as_complex(spectra), norm="forward"))


def _compute_dft_by_matmul(real: Tensor, imaginary: Tensor, sign: int) -> Tensor:
    """Return the 2-D Fourier transform by matrix products, as the ONNX exporter has no FFT."""
    matrix = np.fft.fft(np.eye(int(real.shape[-1])))
    cos, sin = (
        torch.tensor(part, dtype=torch.float32) for part in (matrix.real, sign * matrix.imag)
    )
    for _ in range(2):
        real, imaginary = real @ cos - imaginary @ sin, real @ sin + imaginary @ cos
        real, imaginary = real.transpose(-1, -2), imaginary.transpose(-1, -2)
    return torch.stack([real, imaginary], -1)
