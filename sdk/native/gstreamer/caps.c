#include "caps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* GStreamer's name for a pixel format is ours in capitals. These are served too, or instead. */
static const struct {
  const char* pixel_format;
  GstVideoFormat format;
} kAliases[] = {
    {"yuyv", GST_VIDEO_FORMAT_YUY2},
    {"rgba", GST_VIDEO_FORMAT_RGBx},
    {"bgra", GST_VIDEO_FORMAT_BGRx},
    {"p010", GST_VIDEO_FORMAT_P010_10LE},
};

static const char* describe(const ug_restorer* restorer, const char* key) {
  const char* text = ug_restorer_describe(restorer, key);
  return text ? text : "";
}

static gchar* pixel_format_of(GstVideoFormat format) {
  for (gsize i = 0; i < G_N_ELEMENTS(kAliases); ++i) {
    if (kAliases[i].format == format) return g_strdup(kAliases[i].pixel_format);
  }
  return g_ascii_strdown(gst_video_format_to_string(format), -1);
}

static GstVideoFormat format_in_capitals(const char* pixel_format) {
  g_autofree gchar* capitals = g_ascii_strup(pixel_format, -1);
  return gst_video_format_from_string(capitals);
}

static GstVideoFormat alias_of(const char* pixel_format) {
  for (gsize i = 0; i < G_N_ELEMENTS(kAliases); ++i) {
    if (g_str_equal(kAliases[i].pixel_format, pixel_format)) return kAliases[i].format;
  }
  return GST_VIDEO_FORMAT_UNKNOWN;
}

static gboolean is_yuv(const char* pixel_format) {
  const GstVideoFormat alias = alias_of(pixel_format);
  return GST_VIDEO_FORMAT_INFO_IS_YUV(
      gst_video_format_get_info(alias ? alias : format_in_capitals(pixel_format)));
}

/* Whether the file's planes are this format's, as they are not for float samples. */
static gboolean has_planes_of(const ug_format* built, GstVideoFormat format) {
  GstVideoInfo info;
  if (!gst_video_info_set_format(&info, format, built->width, built->height)) return FALSE;
  if (built->in.planes != (int)GST_VIDEO_INFO_N_PLANES(&info)) return FALSE;
  for (int i = 0; i < built->in.planes; ++i) {
    const gsize rows = GST_VIDEO_INFO_COMP_HEIGHT(&info, i), stride = info.stride[i];
    if (built->in.rows[i] != rows || built->in.row_bytes[i] > stride) return FALSE;
    if (built->out.rows[i] != rows || built->out.row_bytes[i] > stride) return FALSE;
  }
  return TRUE;
}

static gboolean names_mosaic(const char* pixel_format) {
  return strlen(pixel_format) == 4 && strspn(pixel_format, "rgb") == 4;
}

/* From a format such as rggb or rggb10le. 0 if it is of another form. */
static int bits_of(const GstCaps* mosaic) {
  const char* name = gst_structure_get_string(gst_caps_get_structure(mosaic, 0), "format");
  int bits = 8;
  if (!name || strlen(name) < 4) return 0;
  sscanf(name + 4, "%2d", &bits);
  return bits >= 8 && bits <= 16 ? bits : 0;
}

gboolean is_mosaic(const GstCaps* caps) {
  return caps && gst_structure_has_name(gst_caps_get_structure(caps, 0), MOSAIC);
}

void map_as_grey(const GstCaps* mosaic, GstVideoInfo* info) {
  const int width = info->width, bytes = bits_of(mosaic) > 8 ? 2 : 1;
  gst_video_info_set_format(info, bytes > 1 ? GST_VIDEO_FORMAT_GRAY16_LE : GST_VIDEO_FORMAT_GRAY8,
                            width, info->height);
  info->stride[0] = GST_ROUND_UP_4(width) * bytes;
  info->size = (gsize)info->stride[0] * info->height;
}

GstCaps* with_colours(const GstCaps* caps, Colours colours) {
  GstVideoInfo info;
  if (!gst_caps_is_fixed(caps) || !gst_video_info_from_caps(&info, caps)) return NULL;
  g_autofree gchar* implied = gst_video_colorimetry_to_string(&info.colorimetry);
  g_autofree gchar* meant = colorimetry_with(colours, info.colorimetry);
  if (!GST_VIDEO_INFO_IS_YUV(&info) || !g_strcmp0(implied, meant)) return NULL;
  GstCaps* copy = gst_caps_copy(caps);
  gst_caps_set_simple(copy, "colorimetry", G_TYPE_STRING, meant, NULL);
  return copy;
}

GstCaps* served_caps(const ug_restorer* restorer) {
  const ug_format* built = ug_restorer_format(restorer);
  const char* pixel_format = describe(restorer, "pixel_format");
  if (names_mosaic(pixel_format)) {
    const int bits = atoi(describe(restorer, "bit_depth"));
    g_autofree gchar* name = g_strdup_printf(bits > 8 ? "%s%dle" : "%s", pixel_format, bits);
    return gst_caps_new_simple(MOSAIC, "format", G_TYPE_STRING, name, "width", G_TYPE_INT,
                               built->width, "height", G_TYPE_INT, built->height, NULL);
  }
  const GstVideoFormat formats[] = {format_in_capitals(pixel_format), alias_of(pixel_format)};
  g_autoptr(GstCaps) caps = gst_caps_new_empty();
  for (gsize i = 0; i < G_N_ELEMENTS(formats); ++i) {
    if (formats[i] == GST_VIDEO_FORMAT_UNKNOWN || !has_planes_of(built, formats[i])) continue;
    gst_caps_append_structure(
        caps, gst_structure_new("video/x-raw", "format", G_TYPE_STRING,
                                gst_video_format_to_string(formats[i]), "width", G_TYPE_INT,
                                built->width, "height", G_TYPE_INT, built->height, NULL));
  }
  if (gst_caps_is_empty(caps)) return NULL;
  /* A converter that is asked for another range may only relabel the samples, and a driver that is
   * asked for a transfer or primaries may not start. So ask for no more than the file needs. */
  if (!follows_colours(restorer) && is_yuv(pixel_format)) {
    g_autofree gchar* name = colorimetry_with(built_colours(restorer), (GstVideoColorimetry){0});
    gst_caps_set_simple(caps, "colorimetry", G_TYPE_STRING, name, NULL);
  }
  return g_steal_pointer(&caps);
}

/* Caps spell one matrix and range in many ways, so a camera's own spelling has to get through. */
static GstCaps* in_any_colorimetry(const GstCaps* caps) {
  GstCaps* copy = gst_caps_copy(caps);
  for (guint i = 0; i < gst_caps_get_size(copy); ++i) {
    gst_structure_remove_field(gst_caps_get_structure(copy, i), "colorimetry");
  }
  return copy;
}

void narrow_caps_query(GstQuery* query, GstCaps* served, GstPad* sink) {
  GstCaps *filter, *possible;
  gst_query_parse_caps(query, &filter);
  gst_query_parse_caps_result(query, &possible);
  g_autoptr(GstCaps) offered =
      sink && !filter ? gst_pad_peer_query_caps(sink, possible) : gst_caps_ref(possible);
  /* Ahead of a decoder that is not linked yet, nobody knows what will come. */
  const gboolean is_known =
      filter ||
      (gst_caps_get_size(offered) &&
       gst_structure_has_field_typed(gst_caps_get_structure(offered, 0), "width", G_TYPE_INT));
  g_autoptr(GstCaps) loosely = in_any_colorimetry(served);
  GstCaps* choices[] = {served, loosely, possible};
  g_autoptr(GstCaps) answer = gst_caps_new_empty();
  for (gsize i = 0; i < G_N_ELEMENTS(choices); ++i) {
    gst_caps_append(answer,
                    gst_caps_intersect_full(choices[i], possible, GST_CAPS_INTERSECT_FIRST));
    if (is_known && gst_caps_can_intersect(answer, offered)) break;
  }
  gst_query_set_caps_result(query, answer);
}

/* Frames, in the terms of `underglass build`. */
typedef struct {
  gchar pixel_format[32];
  int width, height, bits;
  Colours colours;
} Frames;

static gchar* options_for(const ug_restorer* restorer, Frames frames) {
  GString* options = g_string_new(NULL);
  g_string_printf(options, "--size %dx%d --pixel-format %s", frames.width, frames.height,
                  frames.pixel_format);
  if (is_yuv(frames.pixel_format)) {
    if (frames.colours.matrix) {
      g_string_append_printf(options, " --matrix %s", matrix_name(frames.colours));
    }
    if (frames.colours.is_full) g_string_append(options, " --full-range");
  } else if (names_mosaic(frames.pixel_format)) {
    const int black = atoi(describe(restorer, "black_level"));
    const int own_bits = CLAMP(atoi(describe(restorer, "bit_depth")), 8, 16);
    g_string_append_printf(options, " --bit-depth %d --black-level %d", frames.bits,
                           (int)((gint64)black * (1 << frames.bits) / (1 << own_bits)));
  }
  return g_string_free(options, FALSE);
}

static Frames built_frames(const ug_restorer* restorer) {
  const ug_format* format = ug_restorer_format(restorer);
  Frames frames = {"", format->width, format->height, atoi(describe(restorer, "bit_depth")),
                   built_colours(restorer)};
  g_strlcpy(frames.pixel_format, describe(restorer, "pixel_format"), sizeof frames.pixel_format);
  return frames;
}

/* Its pixel format is empty if ours have no name for it. */
static Frames offered_frames(const GstCaps* caps, const GstVideoInfo* info, Colours colours) {
  Frames frames = {"", info->width, info->height, 0, colours};
  if (!is_mosaic(caps)) {
    g_autofree gchar* name = pixel_format_of(GST_VIDEO_INFO_FORMAT(info));
    g_strlcpy(frames.pixel_format, name, sizeof frames.pixel_format);
  } else if ((frames.bits = bits_of(caps))) {
    const char* name = gst_structure_get_string(gst_caps_get_structure(caps, 0), "format");
    if (!g_str_has_suffix(name, "be")) memcpy(frames.pixel_format, name, 4);
  }
  return frames;
}

static gboolean is_hdr(const GstVideoInfo* info G_GNUC_UNUSED) {
#if GST_CHECK_VERSION(1, 18, 0)
  return info->colorimetry.transfer == GST_VIDEO_TRANSFER_SMPTE2084 ||
         info->colorimetry.transfer == GST_VIDEO_TRANSFER_ARIB_STD_B67;
#else
  return FALSE; /* Its caps cannot say so. */
#endif
}

/* A name beside `path` that no file has, so that the file that works is kept. */
static gchar* new_path(const gchar* path, Frames frames) {
  const gchar* dot = strrchr(path, '.');
  if (!dot || strchr(dot, '/')) dot = path + strlen(path);
  for (int copy = 1;; ++copy) {
    g_autofree gchar* number = copy > 1 ? g_strdup_printf("-%d", copy) : g_strdup("");
    gchar* name = g_strdup_printf("%.*s-%dx%d-%s%s%s", (int)(dot - path), path, frames.width,
                                  frames.height, frames.pixel_format, number, *dot ? dot : ".onnx");
    if (!g_file_test(name, G_FILE_TEST_EXISTS)) return name;
    g_free(name);
  }
}

/* A curve that was told for developed frames says nothing of mosaics, nor the reverse. */
static gchar* command_for(const ug_restorer* restorer, Frames own, Frames offered) {
  const char* command = describe(restorer, "command");
  if (!names_mosaic(own.pixel_format) == !names_mosaic(offered.pixel_format)) {
    return g_strdup(command);
  }
  g_autoptr(GRegex) curve = g_regex_new(" --transfer \\w+", 0, 0, NULL);
  return g_regex_replace_literal(curve, command, -1, 0, "", 0, NULL);
}

gchar* explain_mismatch(const ug_restorer* restorer, const gchar* path, const GstCaps* caps,
                        Colours colours) {
  GstVideoInfo info;
  if (!gst_video_info_from_caps(&info, caps)) return g_strdup("the caps describe no video");
  if (is_hdr(&info)) {
    return g_strdup(
        "the frames are HLG or PQ, which no model takes; map them to standard range ahead of this "
        "element");
  }
  const Frames own = built_frames(restorer), offered = offered_frames(caps, &info, colours);
  g_autofree gchar* built = options_for(restorer, own);
  Frames unmet = offered;
  if (follows_colours(restorer)) unmet.colours = own.colours;
  g_autofree gchar* needed = options_for(restorer, unmet);
  if (g_str_equal(built, needed)) return NULL;
  g_auto(GStrv) known = g_strsplit(describe(restorer, "pixel_formats"), " ", -1);
  if (!g_strv_contains((const gchar* const*)known, offered.pixel_format)) {
    g_autofree gchar* text = gst_caps_to_string(caps);
    return g_strdup_printf(
        "%s was built with %s, and no build takes %s; put videoconvert ahead of this element", path,
        built, text);
  }
  g_autofree gchar* output = new_path(path, offered);
  g_autofree gchar* quoted = g_shell_quote(output);
  g_autofree gchar* command = command_for(restorer, own, offered);
  return g_strdup_printf("%s was built for other frames (%s); run: %s %s -o %s", path, built,
                         command, needed, quoted);
}
