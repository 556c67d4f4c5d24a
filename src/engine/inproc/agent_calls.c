#include "engine/inproc/agent_calls.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "code/code_names.h"

/* A program that writes noise into its ring must not fill our memory with names. */
enum { MAX_NAMED_IDS = 1 << 22 };

/* One whose code is being read. */
struct call_file {
	struct binary *binary;
	uint32_t first_id;
	uint64_t code_start;
};

static void *make_room_while_naming(void *context)
{
	struct agent_calls *calls = context;

	for (bool is_over = false; !is_over; sleep_ns(NS_PER_MS)) {
		pthread_mutex_lock(&calls->lock);
		is_over = calls->is_over;
		if (calls->is_naming)
			calls->make_room(calls->context);
		pthread_mutex_unlock(&calls->lock);
	}
	return NULL;
}

void agent_calls_start_thread(struct agent_calls *calls, void (*make_room)(void *context),
			      void *context)
{
	calls->make_room = make_room;
	calls->context = context;
	pthread_mutex_init(&calls->lock, NULL);
	if (start_thread(&calls->thread, make_room_while_naming, calls) != 0)
		calls->make_room = NULL;
}

static void tell_thread(struct agent_calls *calls, bool *flag, bool value)
{
	if (!calls->make_room)
		return;
	pthread_mutex_lock(&calls->lock);
	*flag = value;
	pthread_mutex_unlock(&calls->lock);
}

void agent_calls_update(struct agent_calls *calls)
{
	uint32_t known = calls->files.count ? VEC_LAST(calls->files)->first_id : 0;

	VEC_FOR (entry, calls->spans->hooks.files) {
		struct binary *binary = (*entry)->binary;

		if ((*entry)->first_id > known &&
		    binary_begin_reading(binary, binary->file->fd, -1))
			*VEC_ADD(calls->files) = (struct call_file){
				binary, (*entry)->first_id, elf_lowest_address(binary->file)};
	}
}

uint32_t agent_calls_add_name(struct agent_calls *calls, uint32_t callee_id)
{
	size_t after = VEC_LOWER_BOUND(file, calls->files, file->first_id <= callee_id);
	struct name_table *names = &calls->recorder->names;

	if (after == 0 || callee_id > calls->spans->hooks.ids_used ||
	    calls->names.count >= MAX_NAMED_IDS)
		return name_table_add(names, "(unknown)");

	tell_thread(calls, &calls->is_naming, true);

	const struct call_file *file = &calls->files.items[after - 1];
	uint64_t address = file->code_start + callee_id - file->first_id;
	struct symbol *symbol = code_symbol_at(file->binary, address);
	char *text CLEANUP(free) =
		symbol ? namesakes_of_callee(binary_namesakes(file->binary), symbol)
		       : unnamed_code(file->binary->path, address);
	char *with_file CLEANUP(free) = symbol ? name_owners_claim(&calls->owners, text, symbol,
								   file->binary, file->binary->path)
					       : NULL;
	uint32_t name = name_table_add(names, with_file ?: text);

	*int_map_place(&calls->names, callee_id) = (uint64_t)name + 1;
	tell_thread(calls, &calls->is_naming, false);
	return name;
}

void agent_calls_free(struct agent_calls *calls)
{
	tell_thread(calls, &calls->is_over, true);
	if (TAKE(calls->make_room))
		pthread_join(calls->thread, NULL);
	VEC_FOR (file, calls->files)
		binary_end_reading(file->binary);
	VEC_FREE(calls->files);
	int_map_free(&calls->names);
	name_owners_free(&calls->owners);
}
