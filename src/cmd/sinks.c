#include "cmd/sinks.h"

enum { BACKED_UP_BYTES = 16 * 1024 * 1024 };

#define LIVE_SINKS_FOR(sink, sinks)   \
	VEC_FOR (sink, (sinks)->list) \
		if (!sink->has_failed)

void sinks_add(struct sinks *sinks, struct view *view, struct output *output)
{
	if (sinks->list.count == 0)
		spools_wrap_stderr(&sinks->spools);
	view->out = output ? spools_wrap(&sinks->spools, output->file, true) : NULL;
	view->out_fd = output ? fileno(output->file) : -1;
	*VEC_ADD(sinks->list) = (struct sink){.view = view, .output = output};
}

void sinks_free(struct sinks *sinks)
{
	VEC_FOR (sink, sinks->list)
		view_free(sink->view);
	VEC_FREE(sinks->list);
	spools_free(&sinks->spools);
}

static void leave_out(struct sinks *sinks, struct sink *sink, struct error *err)
{
	struct error plain = *err;

	if (sinks->has_command)
		remedy(err, "%s. The command is left to run to its end", plain.remedy);
	show_error(err);
	sink->has_failed = true;
	sinks->failure_count++;
}

static void flush(struct sinks *sinks)
{
	struct error err;

	LIVE_SINKS_FOR (sink, sinks)
		if (sink->output && output_flush_stream(sink->output, sink->view->out, &err) != 0)
			leave_out(sinks, sink, &err);
}

void sinks_begin(struct sinks *sinks, const struct run_info *run)
{
	VEC_FOR (sink, sinks->list) {
		if (sink->output)
			output_begin(sink->output);
		view_begin(sink->view, run);
	}
	flush(sinks);
}

void sinks_interval(struct sinks *sinks, const struct snapshot *interval,
		    const struct snapshot *total)
{
	struct error err;

	LIVE_SINKS_FOR (sink, sinks)
		if (view_interval(sink->view, interval, total, &err) != 0)
			leave_out(sinks, sink, &err);
	flush(sinks);
}

void sinks_calls(struct sinks *sinks, const struct call_reports *calls)
{
	LIVE_SINKS_FOR (sink, sinks)
		view_calls(sink->view, calls);
	flush(sinks);
}

void sinks_shares(struct sinks *sinks, const struct cpu_shares *shares)
{
	if (shares->list.count == 0 || sinks->list.items->has_failed)
		return;
	view_cpu_shares(sinks->list.items->view, shares);
	flush(sinks);
}

void sinks_gaps(struct sinks *sinks, const gap_list *gaps)
{
	LIVE_SINKS_FOR (sink, sinks)
		VEC_FOR (gap, *gaps)
			view_gap(sink->view, gap);
	flush(sinks);
}

void sinks_end(struct sinks *sinks, const struct snapshot *total)
{
	struct error err;

	LIVE_SINKS_FOR (sink, sinks)
		if (view_end(sink->view, total, &err) != 0)
			leave_out(sinks, sink, &err);
	flush(sinks);
}

bool sinks_are_backed_up(const struct sinks *sinks)
{
	return spools_backlog_bytes(&sinks->spools) > BACKED_UP_BYTES;
}

void sinks_drain(struct sinks *sinks)
{
	struct error err;

	LIVE_SINKS_FOR (sink, sinks)
		if (sink->output && output_drain(sink->output, &sinks->spools, &err) != 0)
			leave_out(sinks, sink, &err);
}
