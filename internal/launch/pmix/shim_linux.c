//go:build cgo

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

bool op_open(struct op_client *c, const char *file, char *why, size_t size) {
	// Global, because the plugins of some releases look for the library's symbols there.
	void *library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);
	if (library == NULL) {
		snprintf(why, size, "%s", dlerror());
		return false;
	}
#define X(name, result, parameters) \
	if ((c->name = dlsym(library, "PMIx_" #name)) == NULL) { \
		snprintf(why, size, "%s lacks PMIx_" #name, file); \
		return false; \
	}
	OP_FUNCTIONS(X)
#undef X
	return true;
}

int op_init(struct op_client *c) { return c->Init(&c->self, NULL, 0); }

int op_put(struct op_client *c, const char *key, char *bytes, size_t size) {
	struct op_value value = {.type = OP_BYTE_OBJECT, .data.bo = {bytes, size}};
	int status = c->Put(OP_GLOBAL, key, &value); // which copies it
	return status == OP_SUCCESS ? c->Commit() : status;
}

// Collecting brings the values to each host's server, so that a Get needs no
// other host, whose ranks may have ended by then.
int op_fence(struct op_client *c) {
	struct op_proc all = c->self;
	all.rank = OP_RANK_WILDCARD;
	struct op_info collect = {.key = OP_COLLECT_DATA, .value = {.type = OP_BOOL, .data.flag = true}};
	return c->Fence(&all, 1, &collect, 1);
}

int op_get(struct op_client *c, uint32_t rank, const char *key, struct op_result *result) {
	struct op_proc owner = c->self;
	owner.rank = rank;
	struct op_value *value = NULL;
	int status = c->Get(&owner, key, NULL, 0, &value);
	if (status != OP_SUCCESS || value == NULL) {
		return status;
	}
	result->kind = value->type;
	if (value->type == OP_UINT32) {
		result->number = value->data.uint32;
	} else if (value->type == OP_BYTE_OBJECT) {
		result->bytes = value->data.bo.bytes;
		result->size = value->data.bo.size;
	}
	free(value);
	return status;
}

int op_abort(struct op_client *c, const char *cause) { return c->Abort(1, cause, NULL, 0); }

int op_finalize(struct op_client *c) { return c->Finalize(NULL, 0); }

const char *op_explain(struct op_client *c, int status) { return c->Error_string(status); }
