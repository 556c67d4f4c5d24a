/* Puts files of results on a page. */
#pragma once

#include "view/page/page.h"

/* Several files of latency output are added up. */
int page_add_saved_files(struct page *page, const char *title, char **paths, size_t count,
			 struct messages *messages, struct error *err);
int page_add_trace(struct page *page, struct trace *trace, const struct source_options *sources,
		   struct error *err);

int page_write(struct page *page, const char *path, struct error *err);
