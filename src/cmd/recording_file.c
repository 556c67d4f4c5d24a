#include "cmd/recording_file.h"

#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "cmd/same_files.h"
#include "trace/format.h"
#include "version.h"
#include "view/objects.h"

FILE *recording_file_open(struct recording_file *file, const char *path,
			  const struct target *target, struct error *err)
{
	path = path ?: DEFAULT_RECORDING;

	char *old_path CLEANUP(free) = format_string("%s.old", path);

	if (check_not_target(path, target, err) != 0 ||
	    check_not_target(old_path, target, err) != 0)
		return NULL;
	file->output = output_open_keeping_old(path, &target->options->launch.user, err);
	if (!file->output)
		return NULL;
	output_begin(file->output);
	return spools_wrap(&file->spools, file->output->file, false);
}

int recording_file_drain(struct recording_file *file, struct error *err)
{
	int failure = file->output ? spools_drain(&file->spools, file->output->file) : 0;

	return failure ? fail_to_write_recording(failure, err) : 0;
}

void recording_file_free(struct recording_file *file)
{
	spools_free(&file->spools);
	if (file->output)
		output_free(file->output);
}

int fail_to_write_recording(int cause, struct error *err)
{
	if (cause == ENOBUFS)
		return fail_with(err, "what was written before opens; record to a file",
				 "cannot write the recording: its reader is over %d MB behind",
				 MAX_BACKLOG_MB);
	return fail_with(
		err,
		cause == EPIPE
			? "the reader has gone; record to a file"
			: "what was written before opens; free some space, or record less with -F, -D or -t",
		"cannot write the recording: %s", strerror(cause));
}

json_t *start_note_new(const struct session *session, const char *filters)
{
	char *command CLEANUP(free) = target_description(session->target);
	struct utsname system;

	uname(&system);
	return json_pack("{ss ss ss sI so so so}", "type", "start", "version", RUST_PERF_VERSION,
			 "time", utc_time_text(wall_clock_ns()).text, "start_ns",
			 (json_int_t)session->engine->live_since_ns, "command",
			 json_from_bytes(command), "host", json_from_bytes(system.nodename),
			 "options", json_from_bytes(filters));
}

json_t *end_note_new(const struct session *session)
{
	const struct launch *launch = session->target->launch;
	json_t *note =
		json_pack("{ss ss}", "type", "end", "engine", session->engine->kind->facts.name);
	json_t *warnings CLEANUP(json_decref) = checked(json_array());

	VEC_FOR (warning, session->target->messages->running)
		json_array_append_new(warnings, json_from_bytes(warning->text));
	if (json_array_size(warnings) > 0)
		json_object_set(note, "warnings", warnings);
	if (launch && launch->has_ended)
		json_object_set_new(note, "exit_status", json_integer(launch->exit_status));
	return note;
}

void note_gaps(struct trace_writer *writer, struct messages *messages)
{
	VEC_FOR (gap, messages->new_gaps)
		trace_writer_note(writer, gap_object_new(gap));
	gap_list_free(&messages->new_gaps);
}
