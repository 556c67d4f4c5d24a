/* Whether two sets of runs differ by more than the runs of each differ among themselves. */
#pragma once

#include "base/memory.h"

/* One figure of each run, in the order of the runs. None is negative. */
typedef VEC(double) run_figures;

/* A geometric mean without the highest and lowest tenth. Needs a run. */
double typical_figure(const run_figures *runs);

/*
 * The chance that noise alone parts the sides this far in the one direction. Each needs a run, and
 * one of them two.
 */
double chance_of_noise(const run_figures *before, const run_figures *after);
