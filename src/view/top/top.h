/* A full screen of spans, which the user sorts, filters and looks into. */
#pragma once

#include "view/latency/view.h"

struct top_options {
	const char *title;
	/* The chosen span is kept here, for the engine to watch. NULL if it watches none. */
	uint32_t *chosen_span;
};

/* Call screen_check first. `options` must outlive the view. */
struct view *top_view_new(const struct top_options *options);
