#include "view/latency/sampled_shares.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/objects.h"

/* Of a normal distribution, for 19 in 20. */
#define DEVIATIONS 1.96

struct estimate {
	double percent;
	double lowest;
	double highest;
};

static uint64_t count_unsure(const struct cpu_shares *shares, const struct cpu_share *share)
{
	return shares->all.cut_short - share->counts.cut_short;
}

/* Wilson's bound, which holds for few samples too. `sign` is -1 for the lower one. */
static double bound_percent(double inside, double all, int sign)
{
	double square = DEVIATIONS * DEVIATIONS;
	double spread = DEVIATIONS * sqrt(inside * (all - inside) / all + square / 4);

	return fmin(fmax(100 * (inside + square / 2 + sign * spread) / (all + square), 0), 100);
}

/* It needs a sample. A stack that is cut short may have had the function further out. */
static struct estimate estimate_of(const struct cpu_shares *shares, const struct cpu_share *share)
{
	double inside = (double)share->counts.samples;
	double all = (double)shares->all.samples;

	return (struct estimate){
		100 * inside / all, bound_percent(inside, all, -1),
		bound_percent(inside + (double)count_unsure(shares, share), all, 1)};
}

static json_t *json_percent(const struct cpu_shares *shares, double percent)
{
	return shares->all.samples ? json_real(round(100 * percent) / 100) : json_null();
}

static json_t *share_object_new(const struct cpu_shares *shares, const struct cpu_share *share)
{
	struct estimate estimate =
		shares->all.samples ? estimate_of(shares, share) : (struct estimate){0};

	return checked(json_pack(
		"{ss sb ss sf so so so so so so so so sb ss ss}", "type", "share", "is_total",
		shares->is_total, "time", utc_time_text(shares->end_wall_ns).text, "seconds",
		(double)shares->length_ns / 1e9, "span", json_from_bytes(share->span), "percent",
		json_percent(shares, estimate.percent), "lowest_percent",
		json_percent(shares, estimate.lowest), "highest_percent",
		json_percent(shares, estimate.highest), "cpu_ns",
		json_count(share->counts.samples * shares->period_ns), "samples",
		json_count(share->counts.samples), "all_samples", json_count(shares->all.samples),
		"cut_stacks", json_count(count_unsure(shares, share)), "has_kernel_time",
		shares->has_kernel_time, "reason", share->reason, "remedy", share->remedy));
}

static void print_estimate(FILE *out, const struct cpu_shares *shares,
			   const struct cpu_share *share)
{
	struct estimate estimate = estimate_of(shares, share);

	fprintf(out, "about %.1f%% (%.1f to %.1f) of the time on the CPU%s, by %s of %s samples",
		estimate.percent, estimate.lowest, estimate.highest,
		shares->has_kernel_time ? "" : " outside the kernel",
		grouped_digits(share->counts.samples).text,
		grouped_digits(shares->all.samples).text);
	if (count_unsure(shares, share))
		fprintf(out, "; %s others have a stack that is cut short",
			grouped_digits(count_unsure(shares, share)).text);
}

static void print_share(FILE *out, const struct cpu_shares *shares, const struct cpu_share *share)
{
	char *name CLEANUP(free) = text_printable(share->span);

	fprintf(out, "%s%s: ", name, shares->is_total ? " in all" : "");
	if (shares->all.samples)
		print_estimate(out, shares, share);
	else
		fputs("no share, since no sample was taken", out);
	fputc('\n', out);
	if (shares->is_total)
		fprintf(out,
			"  That includes its callees. Its inlined calls are not counted, since %s.\n  For a count, %s.\n",
			share->reason, share->remedy);
}

void view_cpu_shares(struct view *view, const struct cpu_shares *shares)
{
	bool has_place = view->options->format == FORMAT_TEXT && !view->options->is_matrix;

	VEC_FOR (share, shares->list) {
		if (view->options->format == FORMAT_JSON) {
			json_print_line(view->out, share_object_new(shares, share));
			continue;
		}
		print_share(has_place ? view->out : stderr, shares, share);
		view->messages->printed += !has_place;
	}
}

static void begin(struct view *view, const struct run_info *run)
{
	fputs("Sampling ... Hit Ctrl-C to end.\n", view->options->is_matrix ? stderr : view->out);
}

static int show_interval(struct view *view, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	if (!view->options->is_matrix)
		fprintf(view->out, "\n%s\n",
			local_time_text(interval->end_wall_ns,
					view->run.interval_ns % NS_PER_SECOND != 0)
				.text);
	return 0;
}

struct view *sampled_view_new(void)
{
	static const struct view_ops ops = {.begin = begin, .interval = show_interval};
	struct view *view = NEW(struct view);

	view->ops = &ops;
	return view;
}
