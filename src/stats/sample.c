#include "stats/sample.h"

const char *state_name(enum thread_state state)
{
	return (const char *const[]){"running", "waiting", "blocked"}[state];
}

const char *state_frame_name(enum thread_state state)
{
	return state == STATE_WAITING ? "[preempted]" : "[blocked]";
}

void sample_batch_free(struct sample_batch *batch)
{
	VEC_FREE(batch->samples);
	VEC_FREE(batch->frames);
}
