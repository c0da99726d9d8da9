"""`MTADTCGA`, which scores forecast and reconstruction errors, and the Spectral Residual cleaning of its training data.

Equation numbers are those of the paper; see docs/reference/tcga.md.
"""

from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from monitor.detectors.base import BaseDetector, Floats, Mask, Supervision, check_integer
from monitor.detectors.neural.backend import NUMPY_BACKEND, Array, Backend
from monitor.detectors.neural.base import BaseNeuralDetector
from monitor.detectors.neural.batches import Batch
from monitor.detectors.neural.calibration import compute_drift_weights
from monitor.detectors.neural.model import Network
from monitor.detectors.neural.tcga_equations import TCGAEquations
from monitor.detectors.scaling import is_binary

if TYPE_CHECKING:
    from torch import Tensor, nn

    from monitor.detectors.neural.tcga_network import TCGANetwork

_COMPACT_OPTIONS: dict[str, Any] = {
    "standard_scaling": False,
    "batch_size": 32,
    "learning_rate": 0.01,
    "decay": True,
    "scaling": "standard",
    "n_epochs": 20,
    "max_steps": 96,
    "balance": True,
    "conditional": False,
    "memory": "auto",
    "robust": True,
    "risk": 0.003,
    "adaptive_threshold": True,
    "device": "auto",
    "seed": 0,
}
_PAPER_OPTIONS: dict[str, Any] = {
    "window_size": 100,
    "hidden_size": 200,
    "cleaning": True,
    "fill_gaps": False,
    "shared_ar": True,
    "decode_window": True,
    "level_noise": 0.0,
    "reconstruction_weight": 1.0,
    "batch_size": 64,
    "learning_rate": 0.001,
    "n_epochs": 40,
    "max_steps": None,
    "decay": False,
    "scaling": "minmax",
    "balance": False,
    "memory": 1,
    "robust": False,
    "risk": 0.001,
}

_MAX_NUMPY_HIDDEN_SIZE = 32  # a larger network scores faster with torch
_SPECTRUM_SMOOTHING_BINS = 3
_SALIENCY_WINDOW_SIZE = 21
_SALIENCY_THRESHOLD = 3  # an outlier's saliency exceeds its local mean by this multiple of that mean


class MTADTCGA(BaseNeuralDetector):
    """The defaults are a compact model with a bounded training time. `paper` creates the published model.

    `tcn`, `attention` and `ar` enable the network's blocks, and `cleaning` the Spectral Residual step. With
    `shared_ar`, all signals have the same autoregression. With `decode_window`, the whole window is reconstructed, and
    else only its last step. With `fill_gaps`, training interpolates gaps no longer than the window. `level_noise` is
    the size of the training offsets, in standard deviations.
    `reconstruction_weight` is the c of equation 12. The other parameters are those of `BaseNeuralDetector`.
    """

    _weight_dtype = np.float16  # the job stores every model, and more precision changes no alarm
    _supports_cuda_graphs = True
    drift_weights_: Floats | float = 1.0  # of each signal's reconstruction error; fitted with `balance`

    def __init__(
        self,
        window_size: int | str = 24,
        hidden_size: int = 16,
        *,
        tcn: bool = True,
        attention: bool = True,
        ar: bool = True,
        shared_ar: bool = False,
        literal_kernel: bool = False,
        decode_window: bool = False,
        cleaning: bool = False,
        fill_gaps: bool = True,
        level_noise: float = 2.0,
        reconstruction_weight: float = 0.5,
        **training: Any,
    ) -> None:
        super().__init__(Supervision.SEMI_SUPERVISED, window_size, **_COMPACT_OPTIONS | training)
        check_integer("hidden_size", hidden_size)
        for name, value in {"level_noise": level_noise, "reconstruction_weight": reconstruction_weight}.items():
            if not 0 <= value < np.inf:
                raise ValueError(f"{name} must be finite and 0 or more: got {value}")
        self.hidden_size = hidden_size
        self.tcn = tcn
        self.attention = attention
        self.ar = ar
        self.shared_ar = shared_ar
        self.literal_kernel = literal_kernel
        self.decode_window = decode_window
        self.cleaning = cleaning
        self.fill_gaps = fill_gaps
        self.level_noise = level_noise
        self.reconstruction_weight = reconstruction_weight

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Create the paper's model: window size 100, hidden size 200, and 40 epochs of Adam at 0.001."""
        return cls(**_PAPER_OPTIONS | overrides)

    @property
    def modeled_mask_(self) -> Mask:
        """The signals that varied in training, or all if none did. The others would only cost the network time."""
        varying_mask = self.scaling_.data_range > 0
        return np.asarray(varying_mask | ~varying_mask.any())

    def _preprocess_training_values(self, scaled: Floats) -> Floats:
        cleaned = interpolate_salient_values(scaled) if self.cleaning else scaled
        return interpolate_short_gaps(cleaned, self.window_size_) if self.fill_gaps else cleaned

    def _create_offsets(self, cleaned: Floats) -> Floats:
        """Draw an offset for each window and scored, continuous signal, which the reconstruction must not reproduce.

        Without them, the network learns to copy its input's level, and so reconstructs a lasting fault too.
        """
        stds = np.nan_to_num(pd.DataFrame(cleaned).std().to_numpy()) * (self.signal_weights_ == 1)
        return np.asarray(self.level_noise * stds * np.random.default_rng(self.seed).normal(size=cleaned.shape))

    def _build_network(self, signals: int) -> TCGANetwork:
        from monitor.detectors.neural.tcga_network import TCGANetwork

        return TCGANetwork(
            self.modeled_mask_,
            self.window_size_,
            self.hidden_size,
            tcn=self.tcn,
            attention=self.attention,
            ar=self.ar,
            shared_ar=self.shared_ar,
            literal_kernel=self.literal_kernel,
            decode_window=self.decode_window,
        )

    def _build_numpy_network(self) -> Network | None:
        if self.hidden_size > _MAX_NUMPY_HIDDEN_SIZE:
            return None
        weights = {name: array.astype(self._numpy_dtype) for name, array in self.weights_.items()}
        return partial(self._create_equations(NUMPY_BACKEND).compute_outputs, weights)

    def _create_equations(self, backend: Backend) -> TCGAEquations:
        return TCGAEquations(
            backend, self.modeled_mask_, literal_kernel=self.literal_kernel, decode_window=self.decode_window
        )

    def _accepts_weights_of(self, detector: BaseDetector | None) -> bool:
        has_same_decoder = isinstance(detector, MTADTCGA) and detector.decode_window == self.decode_window
        return has_same_decoder and super()._accepts_weights_of(detector)

    def _initialize_weights(self, network: nn.Module, sample: Batch) -> None:
        cast("TCGANetwork", network).fit_autoregression(sample)

    def _compute_outputs(self, network: Network, batch: Batch) -> list[tuple[Array, Array]]:
        forecast, reconstruction = network(batch.inputs, batch.offsets)
        decoded_inputs = batch.inputs[:, -reconstruction.shape[1] :]
        return [(forecast[:, None], batch.targets[:, None]), (reconstruction, decoded_inputs)]

    def _is_conditional(self, output_index: int) -> bool:
        """The reconstruction's errors are mostly a level that the signals share, which would mask a deviating one."""
        return self.conditional or output_index == 1

    def _fit_error_scales(self, raw_errors: Floats, min_errors: Floats) -> None:
        super()._fit_error_scales(raw_errors, min_errors)
        self.drift_weights_ = compute_drift_weights(self.whitenings_[1].condition_errors(raw_errors[:, 1])[0])

    def _combine_losses(self, losses: Tensor) -> Tensor:
        return (losses + 1e-12).sqrt().sum()  # equations 9 to 11; without the offset, the gradient at 0 is infinite

    def _combine_errors(self, squared_errors: Floats) -> Floats:
        weight = self.reconstruction_weight
        reconstruction_errors = squared_errors[:, 1] * (self.drift_weights_ if self.balance else 1)
        return (squared_errors[:, 0] + weight * reconstruction_errors) / (1 + weight)  # equation 12


def interpolate_short_gaps(scaled: Floats, max_length: int) -> Floats:
    """Interpolate each signal's runs of at most `max_length` missing values, so that training windows span them.

    If gaps recur, most windows are padded otherwise, and the network learns to predict from the padding.
    """
    filled = scaled.copy()
    for signal in filled.T:
        steps = np.flatnonzero(~np.isnan(signal))
        if len(steps):
            distances = np.diff(steps)
            short_steps = steps[0] + np.flatnonzero(np.repeat(distances <= max_length + 1, distances))
            signal[short_steps] = np.interp(short_steps, steps, signal[steps])
    return filled


def interpolate_salient_values(scaled: Floats) -> Floats:
    """Replace the outliers that Spectral Residual finds by linear interpolation, so that training does not fit them.

    Missing values stay missing. Binary signals are unchanged, since every command would count as an outlier.
    """
    cleaned = scaled.copy()
    for signal in cleaned.T:
        steps = np.flatnonzero(~np.isnan(signal))
        if len(steps) > _SALIENCY_WINDOW_SIZE and not is_binary(signal):
            # The empty first bin of a zero-mean signal would amplify its neighbors, and hide every outlier.
            saliency = _compute_spectral_saliency(signal[steps] - signal[steps].min())
            local_mean = uniform_filter1d(saliency, _SALIENCY_WINDOW_SIZE)
            is_salient = saliency - local_mean > _SALIENCY_THRESHOLD * local_mean + 1e-9
            signal[steps[is_salient]] = np.interp(steps[is_salient], steps[~is_salient], signal[steps[~is_salient]])
    return cleaned


def _compute_spectral_saliency(signal: Floats) -> Floats:
    """Return the magnitude of the inverse FFT, after the local mean is subtracted from the log amplitude spectrum."""
    spectrum = np.fft.fft(signal)
    amplitudes = np.abs(spectrum) + 1e-6  # the offset keeps the rounding noise of empty bins from being amplified
    mean_log_amplitudes = uniform_filter1d(np.log(amplitudes), _SPECTRUM_SMOOTHING_BINS, mode="wrap")
    return np.asarray(np.abs(np.fft.ifft(spectrum / np.exp(mean_log_amplitudes))))
