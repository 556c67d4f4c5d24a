#include "base/pager.h"

#include <poll.h>
#include <signal.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

static FILE *start_pager(void)
{
	const char *command = getenv("PAGER");

	if (command && (!*command || strcmp(command, "cat") == 0))
		return NULL;
	/* Leave at once if it all fits on the screen, and keep the text there. */
	setenv("LESS", "FX", 0);

	FILE *pager = popen(command ? command : "command -v less >/dev/null && exec less; exec cat",
			    "we");

	/* Ctrl-C is for the pager, which must not be left behind with the terminal. */
	if (pager)
		signal(SIGINT, SIG_IGN);
	return pager;
}

int paged_output_open(struct paged_output *paged, const struct paging *paging, struct error *err)
{
	struct invoking_user user = invoking_user(paging->stays_root);

	paged->output = output_open(paging->output_path, &user, err);
	if (!paged->output)
		return -1;
	output_begin(paged->output);
	if (!paged->output->path && !paging->avoids_pager && isatty(STDOUT_FILENO))
		paged->file = start_pager();
	paged->is_paged = paged->file != NULL;
	if (!paged->is_paged)
		paged->file = paged->output->file;
	return 0;
}

int paged_output_finish(struct paged_output *paged, struct error *err)
{
	struct pollfd reader = {.fd = fileno(paged->file)};

	fflush(paged->file);
	if (ferror(paged->file) && poll(&reader, 1, 0) > 0 && (reader.revents & POLLERR)) {
		__fpurge(paged->file);
		clearerr(paged->file);
	}
	return output_flush(paged->output, err);
}

void paged_output_free(struct paged_output *paged)
{
	if (paged->is_paged)
		pclose(paged->file);
	if (paged->output)
		output_free(paged->output);
	*paged = (struct paged_output){0};
}
