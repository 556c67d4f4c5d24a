#include <inttypes.h>

#include "code/disassembly.h"
#include "view/objects.h"
#include "view/trace/annotation.h"

struct object_printer {
	struct table_writer table;
	const struct trace *trace;
	const struct timed_function *function;
	/* The files of which it has warned. */
	struct name_table cautioned;
};

static json_t *optional_text(const char *text)
{
	return text ? json_from_bytes(text) : json_null();
}

/* The fields that lines and instructions share. */
static json_t *timed_object_new(const struct object_printer *printer, const char *type,
				const char *file, uint32_t line, const struct code_time *time)
{
	bool is_wall = trace_is_wall(printer->trace);

	return checked(json_pack(
		"{ss ss so so so so so so}", "type", type, "function", printer->function->name,
		"file", optional_text(file), "line", file ? json_count(line) : json_null(),
		"self_ns", json_count(time->self_ns), "total_ns", json_count(time->total_ns),
		"blocked_ns", is_wall ? json_count(time->state_ns[STATE_BLOCKED]) : json_null(),
		"waiting_ns", is_wall ? json_count(time->state_ns[STATE_WAITING]) : json_null()));
}

static void print_lines(struct object_printer *printer, const struct source_listing *file)
{
	if (file->caution && name_table_find(&printer->cautioned, file->path) == NO_NAME) {
		name_table_add(&printer->cautioned, file->path);
		warn_user(printer->trace->options.messages, "%s: %s", file->path, file->caution);
	}
	for (const struct timed_line *line = file->lines; line < file->lines + file->line_count;
	     line++) {
		json_t *object =
			timed_object_new(printer, "line", file->path, line->number, &line->time);

		json_object_set_new(
			object, "text",
			optional_text(file->source ? source_file_line(file->source, line->number)
						   : NULL));
		json_object_set_new(object, "is_source_newer", json_boolean(file->is_source_newer));
		table_write_object(&printer->table, object);
	}
}

static void print_block(struct object_printer *printer, const struct instruction_block *block)
{
	struct sampled_object *file = block->code->object;
	const struct listing *listing = &block->code->listing;

	VEC_FOR (at, block->instructions) {
		json_t *object =
			timed_object_new(printer, "instruction", at->file, at->line, &at->time);
		char *text CLEANUP(free) =
			disassemble(file->map.file->header.e_machine,
				    listing_bytes(listing, at->decoded->address), at->decoded);
		char *target CLEANUP(free) = sampled_object_target_of(file, listing, at->decoded);

		json_object_update_new(object,
				       json_pack("{ss so so so so so}", "text", text, "object",
						 json_from_bytes(file->path), "address",
						 json_sprintf("%#" PRIx64, at->decoded->address),
						 "target", optional_text(target), "inlined",
						 optional_text(at->inlined), "inlined_in",
						 optional_text(block->host)));
		table_write_object(&printer->table, object);
	}
}

static void print_instructions(struct object_printer *printer,
			       const struct function_instructions *instructions)
{
	if (instructions->obstacle)
		warn_user(printer->trace->options.messages, "instructions of %s are left out: %s",
			  printer->function->name, instructions->obstacle);
	VEC_FOR (block, instructions->blocks)
		print_block(printer, block);
}

void print_annotation_objects(const struct annotation *annotation, enum format format)
{
	const struct line_times *times = annotation->files->times;
	struct object_printer printer = {{annotation->out, .format = format},
					 .trace = times->trace};
	/* CSV has one set of columns. */
	bool has_lines = format == FORMAT_JSON || !annotation->instructions;

	for (size_t i = 0; i < times->functions.count && !ferror(annotation->out); i++) {
		struct function_listing listing CLEANUP_IN_PLACE(function_listing_free) = {0};

		printer.function = &times->functions.items[i];
		if (has_lines)
			function_listing_make(&listing, annotation->files, printer.function);
		VEC_FOR (file, listing.files)
			print_lines(&printer, file);
		if (annotation->instructions)
			print_instructions(&printer, &annotation->instructions->functions.items[i]);
	}
	name_table_free(&printer.cautioned);
}
