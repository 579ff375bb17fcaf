/* SPDX-License-Identifier: BSD-3-Clause */
/* What only dl_iterate_phdr gives: a lock on the list of loaded objects, and their segments. */
#include "loaded.h"

#pragma weak dl_iterate_phdr

static u32 holders;
static bool is_stuck;
bool may_lock_be_stuck;

static bool iterate(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data)
{
	static typeof(&dl_iterate_phdr) function;

	if (!LOAD(function))
		STORE(function, in_glibc("dl_iterate_phdr") ?: dl_iterate_phdr);
	if (!function || is_stuck)
		return false;
	ADD(holders, 1);
	bool is_done = function(visit, data);

	ADD(holders, -1);
	return is_done;
}

void check_object_lock(void)
{
	is_stuck |= holders > 0;
	may_lock_be_stuck = &_r_debug != NULL; /* musl frees it */
}

struct job {
	void (*work)(void *data, struct list_changes changes);
	void *data;
};

static int do_job(struct dl_phdr_info *first, size_t size, void *data)
{
	const struct job *job = data;

	job->work(job->data, (struct list_changes){first->dlpi_adds, first->dlpi_subs});
	return true;
}

bool with_objects_held(void (*work)(void *data, struct list_changes changes), void *data)
{
	return iterate(do_job, &(struct job){work, data});
}

struct search {
	const struct link_map *object;
	struct segments found;
};

static int take_segments(struct dl_phdr_info *each, size_t size, void *data)
{
	struct search *search = data;

	if (each->dlpi_addr != search->object->l_addr || each->dlpi_name != search->object->l_name)
		return false;
	search->found = (struct segments){each->dlpi_phdr, each->dlpi_phdr + each->dlpi_phnum};
	return true;
}

struct segments segments_of(const struct link_map *object)
{
	struct search search = {object, {NULL, NULL}};

	iterate(take_segments, &search);
	return search.found;
}
