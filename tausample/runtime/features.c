/* SPDX-License-Identifier: BSD-3-Clause */
/* The list of the runtime's optional features. core/features.h says what a feature can do. */
#include "core/features.h"

extern const struct feature counters_feature;
extern const struct feature heap_feature;
extern const struct feature io_feature;
extern const struct feature python_feature;
extern const struct feature waiting_feature;

/* The copy of the runtime that is linked into a static program has none. */
const struct feature *const features[MOST_FEATURES + 1] = {
#ifndef LINKED_IN
	&counters_feature,
	&heap_feature,
	&io_feature,
	&python_feature,
	&waiting_feature,
#endif
};
