#include "view/probe_list.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "code/operand.h"
#include "plan/span_set.h"
#include "view/objects.h"

struct probe_sites {
	const struct site *sites;
	size_t count;
};

static json_t *site_json(const struct site *site)
{
	string_list operands CLEANUP_IN_PLACE(string_list_free) = {0};
	json_t *args = checked(json_array());

	operands_split(site->arguments, &operands);
	for (size_t i = 0; i + strlen(site->hidden) < operands.count; i++)
		json_array_append_new(args, json_from_bytes(operands.items[i]));
	return json_pack("{sI sI so}", "address", (json_int_t)site->address, "semaphore",
			 (json_int_t)site->semaphore_address, "args", args);
}

static json_t *entry_json(const char *type, const struct binary *binary, const char *provider,
			  const char *name)
{
	return checked(json_pack("{ss so so so}", "type", type, "path",
				 json_from_bytes(binary->path), "provider",
				 json_from_bytes(provider), "name", json_from_bytes(name)));
}

static void print_entry(FILE *out, const struct binary *binary, const char *provider,
			const char *name)
{
	char *raw CLEANUP(free) = format_string("%s %s:%s", binary->path, provider, name);
	char *line CLEANUP(free) = text_printable(raw);

	fputs(line, out);
}

static void print_site(FILE *out, const struct site *site)
{
	string_list operands CLEANUP_IN_PLACE(string_list_free) = {0};
	size_t hidden = strlen(site->hidden);

	operands_split(site->arguments, &operands);
	fprintf(out, "  site 0x%" PRIx64, site->address);
	if (site->semaphore_address)
		fprintf(out, ", semaphore 0x%" PRIx64, site->semaphore_address);
	if (strchr(site->hidden, HIDDEN_LABEL) || strchr(site->hidden, HIDDEN_SIZED_LABEL))
		fputs(", with a label", out);
	fputc('\n', out);
	for (size_t i = 0; i + hidden < operands.count; i++) {
		char *operand CLEANUP(free) = text_printable(operands.items[i]);

		fprintf(out, "    arg%zu %s%s\n", i, operand,
			i < 16 && (site->float_arguments >> i & 1) ? " (the bits of a float)" : "");
	}
}

static void print_probe(FILE *out, const struct binary *binary, struct probe_sites probe,
			const struct list_style *style)
{
	const struct site *first = probe.sites;

	if (style->format == FORMAT_JSON) {
		json_t *entry = entry_json("probe", binary, first->provider, first->name);
		json_t *sites = checked(json_array());

		for (size_t i = 0; i < probe.count; i++)
			json_array_append_new(sites, site_json(&probe.sites[i]));
		json_object_set_new(entry, "sites", sites);
		json_print_line(out, entry);
		return;
	}
	print_entry(out, binary, first->provider, first->name);
	if (style->verbosity > 0) {
		fprintf(out, " [%zu site%s, ", probe.count, probe.count == 1 ? "" : "s");
		if (first->semaphore_address)
			fprintf(out, "semaphore 0x%" PRIx64 "]", first->semaphore_address);
		else
			fputs("no semaphore]", out);
	}
	fputc('\n', out);
	for (size_t i = 0; style->verbosity > 1 && i < probe.count; i++)
		print_site(out, &probe.sites[i]);
}

static bool passes(const struct list_style *style, const char *provider, const char *name)
{
	char *whole CLEANUP(free) = format_string("%s:%s", provider, name);

	/* Also as one string, so that 'postgres*' finds a provider. */
	return !style->filter || pattern_matches(style->filter, provider, name) ||
	       (!strchr(style->filter, ':') && pattern_matches(style->filter, "", whole));
}

/* They have no probes of their own, so both lists show them alike. */
static size_t print_tracing_spans(FILE *out, const struct binary *binary,
				  const struct list_style *style)
{
	tracing_spans spans CLEANUP_IN_PLACE(tracing_spans_free) = {0};
	size_t printed = 0;

	find_tracing_spans(binary, &spans);
	for (size_t at = 0; at < spans.count;) {
		const char *name = spans.items[at].name;
		json_t *entry CLEANUP(json_decref) =
			entry_json("tracing_span", binary, TRACING_PROVIDER, name);
		json_t *modules = checked(json_array());

		json_object_set_new(entry, "modules", modules);
		for (; at < spans.count && strcmp(spans.items[at].name, name) == 0; at++)
			json_array_append_new(modules, json_string(spans.items[at].module));
		if (!passes(style, TRACING_PROVIDER, name))
			continue;
		printed++;
		if (style->format == FORMAT_JSON) {
			json_print_line(out, TAKE(entry));
			continue;
		}
		print_entry(out, binary, TRACING_PROVIDER, name);
		fputc('\n', out);
		for (size_t i = 0; style->verbosity > 0 && i < json_array_size(modules); i++) {
			char *module CLEANUP(free) =
				text_printable(json_string_value(json_array_get(modules, i)));

			fprintf(out, "  in %s\n", module);
		}
	}
	return printed;
}

size_t print_probes(FILE *out, const struct binary *binary, const struct list_style *style)
{
	struct probe_sites probe;
	size_t printed = 0;

	for (size_t at = 0; at < binary->list.sites.count; at += probe.count) {
		const struct site *first = &binary->list.sites.items[at];

		probe.sites =
			site_list_find(&binary->list, first->provider, first->name, &probe.count);
		if (!is_of_layer(first) && passes(style, first->provider, first->name)) {
			print_probe(out, binary, probe, style);
			printed++;
		}
	}
	return printed + print_tracing_spans(out, binary, style);
}

static void print_span(FILE *out, const struct binary *binary, const struct span *span,
		       const char *name, const struct list_style *style)
{
	const struct span_probe *start = &span->probes.items[span->probes.count - 1];
	json_t *entry CLEANUP(json_decref) = entry_json("span", binary, start->provider, name);
	json_t *ends = checked(json_array());
	size_t count;

	json_object_set_new(entry, "start", json_from_bytes(start->name));
	json_object_set_new(entry, "ends", ends);
	if (style->format == FORMAT_TEXT) {
		print_entry(out, binary, start->provider, name);
		fputc('\n', out);
	}
	for (size_t i = 0; i < span->probes.count; i++) {
		/* The start is last in the span, and first here. */
		const struct span_probe *probe = i ? &span->probes.items[i - 1] : start;
		char *printable CLEANUP(free) = text_printable(probe->name);

		if (!site_list_find(&binary->list, probe->provider, probe->name, &count))
			continue;
		if (probe->role == ROLE_END)
			json_array_append_new(ends, json_from_bytes(probe->name));
		if (style->format == FORMAT_TEXT && style->verbosity > 0)
			fprintf(out, "  %s [%zu site%s]\n", printable, count,
				count == 1 ? "" : "s");
	}
	if (style->format == FORMAT_JSON)
		json_print_line(out, TAKE(entry));
}

size_t print_spans(FILE *out, const struct binary *binary, const struct list_style *style)
{
	char *everything = "*";
	struct span_request request = {.patterns = {&everything, 1, 1}};
	struct span_set *set CLEANUP(span_set_free) = span_set_new(&request);
	size_t printed = 0;

	set->limit = SIZE_MAX;
	span_set_catalogue_probes(set, &binary->list);
	span_set_select(set);
	VEC_FOR (span, set->spans) {
		const char *name = strchr(span->id, ':') + 1;

		if (passes(style, span->probes.items[0].provider, name)) {
			print_span(out, binary, span, name, style);
			printed++;
		}
	}
	return printed + print_tracing_spans(out, binary, style);
}
