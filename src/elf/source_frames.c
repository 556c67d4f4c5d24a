#include "elf/source_frames.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"

static void add_frame(source_frames *frames, const char *name, const char *directory,
		      const char *file, int line)
{
	char *whole CLEANUP(free) =
		directory && file && *file != '/' ? format_string("%s/%s", directory, file) : NULL;

	file = whole ?: file;
	*VEC_ADD(*frames) = (struct source_frame){
		name, file ? text_valid(file, strlen(file)) : NULL, (uint32_t)line};
}

void source_frames_at(struct namesakes *namesakes, uint64_t address, enum path_form form,
		      const char *function, source_frames *frames)
{
	struct debug_info *info = namesakes_debug_info(namesakes);
	struct debug_unit *unit = debug_info_unit_at(info, address);
	const char *directory =
		unit && form == WHOLE_PATHS ? entry_text(&unit->skeleton, DW_AT_comp_dir) : NULL;
	Dwarf_Line *row = unit ? dwarf_getsrc_die(&unit->skeleton, address) : NULL;
	const char *file = dwarf_linesrc(row, NULL, NULL);
	struct inlined_chain chain;
	int line = 0;

	dwarf_lineno(row, &line);
	chain.count = 0;
	if (unit)
		debug_info_chain_at(info, address, &chain);
	while (chain.count-- > 0) {
		Dwarf_Die *call = &chain.calls[chain.count];

		add_frame(frames, namesakes_of_inlined(namesakes, unit, call).name, directory, file,
			  line);
		file = entry_file(unit, call, DW_AT_call_file);
		line = (int)entry_number(call, DW_AT_call_line);
	}
	add_frame(frames, function, directory, file, line);
}

char *source_frame_text(const struct source_frame *frame)
{
	return frame->file ? format_string("%s (%s:%u)", frame->name, frame->file, frame->line)
			   : copy_string(frame->name);
}

void source_frames_free(source_frames *frames)
{
	VEC_FOR (frame, *frames)
		free(frame->file);
	VEC_FREE(*frames);
}
