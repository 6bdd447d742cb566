"""Formulas from engineering, each on a box of working conditions."""

import numpy as np
from numpy import arctan, cos, exp, log10, pi, sin, sqrt

from benchmarks._shared.simulators import SIMULATORS, Simulator, borehole


def area_ratio(mach):
    """A nozzle's area over that of its throat, in isentropic flow of air."""
    return ((1 + 0.2 * mach**2) / 1.2) ** 3 / mach


def tyre_force(slip, load):
    """Pacejka's magic formula for the longitudinal force, in kN."""
    peak = load * (1.2 - 0.03 * load)
    x = (12 - 0.4 * load) * slip
    return peak * sin(1.65 * arctan(x - 0.6 * (x - arctan(x))))


def friction_factor(log_reynolds, roughness):
    """Haaland's formula for turbulent flow in a pipe."""
    return (-1.8 * log10((roughness / 3.7) ** 1.11 + 6.9 / 10**log_reynolds)) ** -2


def power_coefficient(tip_speed_ratio, pitch):
    """Heier's formula for a wind turbine."""
    inverse = 1 / (tip_speed_ratio + 0.08 * pitch) - 0.035 / (pitch**3 + 1)
    return (
        0.5176 * (116 * inverse - 0.4 * pitch - 5) * exp(-21 * inverse) + 0.0068 * tip_speed_ratio
    )


def air_density(celsius, pressure, humidity):
    """Moist air as a mixture of ideal gases, with Tetens' vapour pressure."""
    vapour = humidity * 610.78 * exp(17.27 * celsius / (celsius + 237.3))
    return ((pressure - vapour) / 287.058 + vapour / 461.495) / (celsius + 273.15)


def exchanger_effectiveness(transfer_units, capacity_ratio):
    """A cross-flow heat exchanger with both fluids unmixed."""
    inner = np.expm1(-capacity_ratio * transfer_units**0.78)
    return 1 - exp(transfer_units**0.22 / capacity_ratio * inner)


def arm_reach(shoulder, elbow, wrist):
    """How far forward a planar arm of three links reaches."""
    return cos(shoulder) + 0.8 * cos(shoulder + elbow) + 0.3 * cos(shoulder + elbow + wrist)


def valve_flow(opening, upstream, drop):
    """Gas through an equal-percentage valve. It chokes, which is a kink."""
    ratio = np.minimum(drop, 0.7)
    return 50 ** (opening - 1) * upstream * (1 - ratio / 2.1) * sqrt(ratio)


def beam_deflection(modulus, horizontal, vertical, width):
    """The tip of a cantilever under two loads."""
    return 2e6 / (modulus * width) * np.hypot(vertical / 4, horizontal / width**2)


def damped_step(damping, frequency, time, gain):
    """The step response of an underdamped system of second order."""
    root = sqrt(1 - damping**2)
    ringing = sin(frequency * root * time + np.arccos(damping)) / root
    return gain * (1 - exp(-damping * frequency * time) * ringing)


def borehole_of_six(rw, hu, tl, hl, length, kw):
    """The two inputs that matter least are held in the middle of their ranges."""
    return borehole(rw, 25_050, 89_335, hu, tl, hl, length, kw)


_BOREHOLE = SIMULATORS["borehole"].bounds
FORMULAS = {
    "Nozzle": Simulator(area_ratio, [(0.2, 3)]),
    "Tyre": Simulator(tyre_force, [(-0.3, 0.3), (2, 8)]),
    "Pipe friction": Simulator(friction_factor, [(3.6, 8), (0, 0.05)]),
    "Wind turbine": Simulator(power_coefficient, [(2, 13), (0, 15)]),
    "Heat exchanger": Simulator(exchanger_effectiveness, [(0.1, 6), (0.05, 1)]),
    "Air density": Simulator(air_density, [(-20, 50), (70_000, 110_000), (0, 1)]),
    "Robot arm": Simulator(arm_reach, [(0, pi), (-pi / 2, pi / 2), (-pi / 2, pi / 2)]),
    "Gas valve": Simulator(valve_flow, [(0.1, 1), (2, 10), (0.05, 0.9)]),
    "Cantilever": Simulator(beam_deflection, [(2.5e7, 3.3e7), (300, 700), (800, 1200), (2, 4)]),
    "Step response": Simulator(damped_step, [(0.2, 0.9), (1, 3), (0, 3), (0.5, 2)]),
    "Borehole": Simulator(borehole_of_six, [_BOREHOLE[0], *_BOREHOLE[3:]]),
    "OTL circuit": SIMULATORS["OTL circuit"],
}


def resonance(frequency_ratio, damping):
    """The gain of a driven oscillator, which has a sharp peak."""
    return 1 / sqrt((1 - frequency_ratio**2) ** 2 + (2 * damping * frequency_ratio) ** 2)


def orifice_flow(drop, density, diameter_ratio):
    """The mass flux through an orifice plate. It is infinitely steep at no drop."""
    return 0.6 * diameter_ratio**2 / sqrt(1 - diameter_ratio**4) * sqrt(2 * drop * density)


def saturated_control(error, rate, gain):
    """A PD controller with a limited output. It has kinks on two curved surfaces."""
    return np.clip(gain * error - 0.5 * rate, -1, 1)


def free_ringing(damping, frequency, time):
    """Up to two and a half periods of a damped oscillation."""
    return exp(-damping * frequency * time) * cos(frequency * time * sqrt(1 - damping**2))


# Chosen to be hard for a smooth network.
HARD_FORMULAS = {
    "Resonance": Simulator(resonance, [(0, 3), (0.05, 1)]),
    "Orifice": Simulator(orifice_flow, [(0, 1e5), (1, 20), (0.2, 0.75)]),
    "Saturation": Simulator(saturated_control, [(-2, 2), (-2, 2), (0.5, 3)]),
    "Ringing": Simulator(free_ringing, [(0.05, 0.7), (1, 4), (0, 4)]),
}
