# shellcheck shell=bash
# Installs those of the given Debian packages that are missing, and says so. Fails where apt cannot be used.
apt_install() {
  command -v apt-get >/dev/null || return 1
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing with apt: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # Only one apt can run at a time, so scripts that run side by side take turns.
  local apt=(flock "${BASH_SOURCE[0]}" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${missing[@]}"
}
