#include "engine/injected/runtime_image.h"

#include <elf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "engine/inproc/agent_file.h"

static const Elf64_Ehdr *own_file(void)
{
	return (const void *)injected_runtime_file(&(size_t){0});
}

static const void *part_at(uint64_t offset)
{
	return (const char *)own_file() + offset;
}

/* It is our own build: it imports nothing, and its data come last. */
static const Elf64_Phdr *data_segment(void)
{
	const Elf64_Phdr *segment = part_at(own_file()->e_phoff);

	while (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
		segment++;
	return segment;
}

unsigned char *runtime_image_link(uint64_t address)
{
	const Elf64_Shdr *sections = part_at(own_file()->e_shoff);
	unsigned char *image = allocate(data_segment()->p_vaddr + data_segment()->p_filesz, 1);

	for (const Elf64_Phdr *segment = part_at(own_file()->e_phoff); segment <= data_segment();
	     segment++)
		if (segment->p_type == PT_LOAD)
			memcpy(image + segment->p_vaddr, part_at(segment->p_offset),
			       segment->p_filesz);
	for (const Elf64_Shdr *section = sections; section < sections + own_file()->e_shnum;
	     section++) {
		const Elf64_Rela *relocations = part_at(section->sh_offset);

		for (size_t i = 0;
		     section->sh_type == SHT_RELA && i < section->sh_size / sizeof(*relocations);
		     i++)
			memcpy(image + relocations[i].r_offset,
			       &(uint64_t){address + (uint64_t)relocations[i].r_addend},
			       sizeof(uint64_t));
	}
	return image;
}

const struct runtime_image *runtime_image(void)
{
	static struct runtime_image image;
	static unsigned char *linked;
	size_t page_bytes = (size_t)getpagesize();
	const Elf64_Phdr *data = data_segment();

	if (linked)
		return &image;
	linked = runtime_image_link(0);
	image.code_bytes = data->p_vaddr / page_bytes * page_bytes;
	image.data_bytes = roundup(data->p_vaddr + data->p_memsz, page_bytes) - image.code_bytes;
	image.filled_bytes = data->p_vaddr + data->p_filesz;
	image.boot_offset = own_file()->e_entry;
	image.hash = checksum_of_code(linked, image.filled_bytes);
	image.boot = (const void *)(linked + image.boot_offset);
	image.handlers = (const void *)(linked + (uintptr_t)image.boot->handlers);
	return &image;
}

struct instance_handlers runtime_image_handlers(uint64_t address)
{
	struct instance_handlers handlers;
	uintptr_t words[sizeof(handlers) / sizeof(uintptr_t)];

	memcpy(words, runtime_image()->handlers, sizeof(words));
	for (size_t i = 0; i < COUNT_OF(words); i++)
		words[i] += address;
	memcpy(&handlers, words, sizeof(handlers));
	return handlers;
}
