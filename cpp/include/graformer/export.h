/* GRAFORMER_API marks what the library exports. Everything else in it is hidden. */
#pragma once

#if !defined(_WIN32)
#define GRAFORMER_API __attribute__((visibility("default")))
#define GRAFORMER_EXCEPTION GRAFORMER_API
#else
#if defined(GRAFORMER_BUILDING)
#define GRAFORMER_API __declspec(dllexport)
#else
#define GRAFORMER_API __declspec(dllimport)
#endif
#define GRAFORMER_EXCEPTION /* Windows matches exceptions by name */
#endif
