// Prints every path below a folder, with its type as `find -printf %y` has it, by the means that the first
// argument names. test_discovery.py compares them.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::perror(what.c_str());
  std::exit(EXIT_FAILURE);
}

void print(const std::string& path, mode_t mode) {
  std::printf("%c %s\n", S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'l' : S_ISCHR(mode) ? 'c' : 'f', path.c_str());
}

int is_no_dot(const dirent* entry) { return entry->d_name[0] == '.' ? 0 : 1; }

void by_scandir(const std::string& folder) {
  dirent** entries = nullptr;
  const int count = ::scandir(folder.c_str(), &entries, is_no_dot, ::alphasort);
  require(count >= 0, folder);
  std::string previous;
  for (int index = 0; index < count; ++index) {
    const std::string path = folder + '/' + entries[index]->d_name;
    require(previous < path, "order");
    previous = path;
    print(path, DTTOIF(entries[index]->d_type));
    if (entries[index]->d_type == DT_DIR) by_scandir(path);
    std::free(entries[index]);
  }
  std::free(static_cast<void*>(entries));
}

void by_glob(const std::string& folder) {
  glob_t found{};
  require(::glob((folder + "/*").c_str(), GLOB_ERR, nullptr, &found) != GLOB_ABORTED, folder);
  for (std::size_t index = 0; index < found.gl_pathc; ++index) {
    struct stat status{};
    require(::lstat(found.gl_pathv[index], &status) == 0, found.gl_pathv[index]);
    print(found.gl_pathv[index], status.st_mode);
    if (S_ISDIR(status.st_mode)) by_glob(found.gl_pathv[index]);
  }
  ::globfree(&found);
}

/// Also seeks back to each entry, which must then come again.
void by_descriptors(int parent, const char* name, const std::string& folder) {
  DIR* stream = ::fdopendir(::openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  require(stream != nullptr, folder);
  for (long place = ::telldir(stream); ::readdir(stream) != nullptr; place = ::telldir(stream)) {
    ::seekdir(stream, place);
    const dirent* entry = ::readdir(stream);
    if (is_no_dot(entry) == 0) continue;
    const std::string path = folder + '/' + entry->d_name;
    struct statx status{};
    require(::statx(::dirfd(stream), entry->d_name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &status) == 0,
            path);
    require(status.stx_ino == entry->d_ino, "inode");
    print(path, status.stx_mode);
    if (S_ISDIR(status.stx_mode)) by_descriptors(::dirfd(stream), entry->d_name, path);
  }
  ::closedir(stream);
}

int print_from_its_folder(const char* path, const struct stat* status, int /*kind*/, FTW* position) {
  require(::faccessat(AT_FDCWD, path + position->base, F_OK, 0) == 0, path);
  if (position->level != 0) print(path, status->st_mode);
  return 0;
}

void by_filesystem(const std::string& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    require(std::filesystem::equivalent(entry.path().parent_path(),
                                        std::filesystem::canonical(entry.path().parent_path())),
            entry.path());
    print(entry.path(), entry.is_symlink()          ? S_IFLNK
                        : entry.is_directory()      ? S_IFDIR
                        : entry.is_character_file() ? S_IFCHR
                                                    : S_IFREG);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string means = argc > 1 ? argv[1] : "";
  for (int index = 2; index < argc; ++index) {
    const char* folder = argv[index];
    if (means == "scandir") by_scandir(folder);
    if (means == "glob") by_glob(folder);
    if (means == "descriptors") by_descriptors(AT_FDCWD, folder, folder);
    if (means == "nftw") require(::nftw(folder, print_from_its_folder, 4, FTW_PHYS | FTW_CHDIR) == 0, folder);
    if (means == "filesystem") by_filesystem(folder);
  }
}
