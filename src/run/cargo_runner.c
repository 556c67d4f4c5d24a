#include "run/cargo_runner.h"

#include <string.h>
#include <unistd.h>

/* An item is one of these, a text and a NUL. The directory ends a run. */
enum { ITEM_WORD = 1, ITEM_SETTING, ITEM_DIRECTORY };

static void print_items(FILE *out, char kind, char **texts)
{
	for (; *texts; texts++)
		fprintf(out, "%c%s%c", kind, *texts, '\0');
}

void print_cargo_run(FILE *out, char **argv)
{
	char *directory CLEANUP(free) = getcwd(NULL, 0);

	/* It ends whatever Cargo has printed. */
	fputc('\0', out);
	print_items(out, ITEM_WORD, argv);
	print_items(out, ITEM_SETTING, environ);
	print_items(out, ITEM_DIRECTORY, (char *[]){directory, NULL});
}

bool cargo_run_read(struct cargo_run *run, FILE *in)
{
	char *item CLEANUP(free) = NULL;

	for (size_t capacity = 0; !run->directory && getdelim(&item, &capacity, '\0', in) > 0;) {
		if (*item == ITEM_DIRECTORY)
			run->directory = copy_string(item + 1);
		else if (*item == ITEM_WORD || *item == ITEM_SETTING)
			*VEC_ADD(*(*item == ITEM_WORD ? &run->words : &run->environment)) =
				copy_string(item + 1);
	}
	if (!run->directory || run->words.count == 0) {
		cargo_run_free(run);
		return false;
	}
	*VEC_ADD(run->words) = NULL;
	*VEC_ADD(run->environment) = NULL;
	return true;
}

void cargo_run_restore(struct cargo_run *run, const char *setting)
{
	char *name CLEANUP(free) = copy_bytes(setting, strcspn(setting, "="));

	for (size_t i = run->environment.count - 1; i-- > 0;) {
		if (strcmp(run->environment.items[i], setting) != 0)
			continue;
		free(run->environment.items[i]);
		if (getenv(name))
			run->environment.items[i] = format_string("%s=%s", name, getenv(name));
		else
			VEC_REMOVE(run->environment, i);
	}
}

void cargo_run_apply(const struct cargo_run *run, struct launch_options *launch)
{
	launch->argv = run->words.items;
	launch->environment = run->environment.items;
	launch->directory = run->directory;
}

void cargo_run_free(struct cargo_run *run)
{
	string_list_free(&run->words);
	string_list_free(&run->environment);
	free(run->directory);
	kept_functions_free(&run->kept);
	*run = (struct cargo_run){0};
}
